/* Devices, allocation and copies. A CPU rank has only host memory to try. */
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "test/ranks/refusal.h"
#include "test/support/reference.h"

#define MAX_BYTES (3 * MIB + 5)

static const size_t sizes[] = {1, 1000, MAX_BYTES};
static char host[MAX_BYTES], wanted[MAX_BYTES];

static bool is_gpu(const struct team *team)
{
    return team->device->ordinal != CHORALE_DEVICE_HOST;
}

static int kinds_of(const struct team *team)
{
    return is_gpu(team) ? CHORALE_MEM_MANAGED + 1 : CHORALE_MEM_HOST + 1;
}

static void devices_are_listed(struct team *team)
{
    chorale_device_kind kind = is_gpu(team) ? CHORALE_DEVICE_KIND_CUDA : CHORALE_DEVICE_KIND_HOST;
    int count = -1, index = is_gpu(team) ? team->device->ordinal : 0;
    chorale_device_info info = {.size = sizeof info};
    EXPECT_OK(chorale_device_count(CHORALE_DEVICE_KIND_CUDA, &count));
    EXPECT_OK(chorale_device_count(kind, &count));
    expect(count > index, "there are %d devices", count);
    if (EXPECT_OK(chorale_device_describe(kind, index, &info)))
        expect(info.device == team->device->ordinal && info.processors > 0 && *info.name &&
                   info.memory_bytes >= ARENA_BYTES && info.size == sizeof info,
               "device %d is \"%s\", with %d processors", info.device, info.name, info.processors);
    expect(chorale_device_kind_name(kind) &&
               !chorale_device_kind_name(CHORALE_DEVICE_KIND_CUDA + 1),
           "the kinds' names do not end where they should");
    EXPECT_REFUSAL("index", chorale_device_describe(kind, count, &info));
    EXPECT_REFUSAL("kind", chorale_device_count(-1, &count));
    info.size = 0;
    EXPECT_REFUSAL("size", chorale_device_describe(kind, index, &info));
}

static void expect_fresh(const struct team *team, chorale_mem_kind kind, size_t bytes)
{
    void *memory;
    chorale_mem_kind found_kind = -1;
    int found_device = -100;
    if (!EXPECT_OK(chorale_mem_alloc(kind, team->device->ordinal, bytes, &memory)))
        return;
    EXPECT_OK(chorale_mem_query((char *)memory + bytes - 1, &found_kind, &found_device));
    expect(found_kind == kind && (uintptr_t)memory % 256 == 0 &&
               found_device ==
                   (kind < CHORALE_MEM_DEVICE ? CHORALE_DEVICE_HOST : team->device->ordinal),
           "%s memory at %p is of kind %d on device %d", chorale_mem_kind_name(kind), memory,
           found_kind, found_device);
    memset(host, 0xa5, bytes);
    team->device->copy_now(wanted, memory, bytes);
    expect(!wanted[0] && memcmp(wanted, wanted + 1, bytes - 1) == 0,
           "%zu bytes of %s are not zeroed", bytes, chorale_mem_kind_name(kind));
    team->device->copy_now(memory, host, bytes);
    EXPECT_OK(chorale_mem_free(memory));
}

/* Each size twice, so that the second allocation can get memory that the first has written. */
static void allocations_are_zeroed_and_known_by_address(struct team *team)
{
    for (int kind = 0; kind < kinds_of(team); kind++)
        for (int i = 0; i < 2 * LENGTH(sizes); i++)
            expect_fresh(team, kind, sizes[i / 2]);
}

static void host_allocations_do_not_use_up_the_descriptors(struct team *team)
{
    (void)team;
    enum { LIMIT = 512 };
    void *memory[LIMIT] = {0};
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, before.rlim_max});
    for (int i = 0; i < LIMIT; i++)
        if (EXPECT_OK(chorale_mem_alloc(CHORALE_MEM_HOST, 0, MIB, &memory[i])))
            *(char *)memory[i] = 1;
    int fd = dup(STDERR_FILENO);
    if (expect(fd >= 0, "no descriptor is left"))
        close(fd);
    for (int i = 0; i < LIMIT; i++)
        EXPECT_OK(chorale_mem_free(memory[i]));
    setrlimit(RLIMIT_NOFILE, &before);
}

static void expect_copy(const struct team *team, char *to, char *from, size_t bytes, int stream)
{
    static uint64_t seed;
    reference_fill(CHORALE_UINT8, SUM, ++seed, 0, bytes < PERIOD ? bytes : PERIOD, wanted);
    for (size_t i = PERIOD; i < bytes; i++)
        wanted[i] = wanted[i - PERIOD];
    team->device->copy_now(from, wanted, bytes);
    EXPECT_OK(chorale_copy(to, from, bytes, team->device->streams[stream]));
    EXPECT_OK(team_wait(team));
    team->device->copy_now(host, to, bytes);
    expect(memcmp(host, wanted, bytes) == 0, "a copy of %zu bytes is wrong", bytes);
}

static void copy_joins_any_two_kinds(struct team *team)
{
    void *memory[CHORALE_MEM_MANAGED + 1] = {0};
    int kinds = kinds_of(team);
    for (int kind = 0; kind < kinds; kind++)
        EXPECT_OK(chorale_mem_alloc(kind, team->device->ordinal, 2 * MAX_BYTES + 1, &memory[kind]));
    for (int pair = 0; pair < kinds * kinds && !case_failed(); pair++)
        for (int i = 0; i < LENGTH(sizes); i++)
            expect_copy(team, (char *)memory[pair / kinds] + MAX_BYTES + 1, memory[pair % kinds],
                        sizes[i], i % 2 ? STREAMS - 1 : 1);
    for (int kind = 0; kind < kinds; kind++)
        EXPECT_OK(chorale_mem_free(memory[kind]));
}

static void misuse_memory(struct arguments args)
{
    void *memory = &memory;
    chorale_registration *registration;
    EXPECT_REFUSAL("kind", chorale_mem_alloc(CHORALE_MEM_MANAGED + 1, 0, 8, &memory));
    expect(!memory, "a refused allocation is set");
    EXPECT_REFUSAL("device",
                   chorale_mem_alloc(CHORALE_MEM_DEVICE, CHORALE_DEVICE_HOST, 8, &memory));
    EXPECT_REFUSAL("bytes", chorale_mem_alloc(CHORALE_MEM_HOST, 0, SIZE_MAX, &memory));
    expect_status(chorale_mem_alloc(CHORALE_MEM_DEVICE, 999, 8, &memory), CHORALE_ERR_UNAVAILABLE,
                  "allocating on GPU 999");
    expect_status(chorale_mem_alloc(CHORALE_MEM_HOST, 0, (size_t)1 << 55, &memory),
                  CHORALE_ERR_SYSTEM, "allocating more than there is");
    EXPECT_REFUSAL("memory", chorale_mem_free(args.in + 256));
    EXPECT_OK(chorale_mem_alloc(CHORALE_MEM_HOST, 0, 8, &memory));
    EXPECT_OK(chorale_mem_free(memory));
    EXPECT_REFUSAL("memory", chorale_mem_free(memory));
    EXPECT_REFUSAL("dst", chorale_copy(NULL, args.in, 8, args.stream));
    EXPECT_REFUSAL("overlap", chorale_copy(args.in + 7, args.in, 8, args.stream));
    EXPECT_REFUSAL("memory", chorale_mem_register(NULL, 8, args.comm, &registration));
    EXPECT_REFUSAL("comm", chorale_mem_register(args.in, 8, NULL, &registration));
}

static void misused_memory_is_refused(struct team *team)
{
    try_on_last_rank(team, misuse_memory);
}

const struct rank_case memory_cases[] = {
    CASE(devices_are_listed, ONE_PROCESS, 1),
    CASE(allocations_are_zeroed_and_known_by_address, ONE_PROCESS, 1),
    CASE(host_allocations_do_not_use_up_the_descriptors, ONE_PROCESS, 1),
    CASE(copy_joins_any_two_kinds, ONE_PROCESS, 1),
    CASE(misused_memory_is_refused, ONE_PROCESS, 1),
    {0},
};
