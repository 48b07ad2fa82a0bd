#include "test/kernels/ranks.h"

#include <chorale/front.h>
#include <regex.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include "test/driver/splits.h"
#include "test/support/reference.h"

#define MAX_REGIONS 512
#define POISON 0x77

/* Of this thread's CPU time, so that a busy machine fails no test. */
#define DEADLOCK_SECONDS (10 + ranks.size / 2.0)

struct ranks ranks;

static struct region {
    size_t start, end; /* with its guard bytes */
    char purpose[128];
} regions[MAX_REGIONS];
static size_t region_count;

static void set_number(const char *name, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    setenv(name, text, 1);
}

/* Slots are small, so that calls of a few KiB go round their lanes. The intranode kernel takes no
 * slot under 4 KiB. */
static void choose_settings(struct setup setup)
{
    setenv("CHORALE_IFNAME", "lo", 1);
    setenv("CHORALE_LOG", "off", 0);
    setenv("CHORALE_ON_ERROR", "hold", 1);
    setenv("CHORALE_ONE_SHOT_BYTES", "2500", 1);
    setenv("CHORALE_PACKET_BYTES", setup.path == PACKETS ? "128k" : "0", 1);
    setenv("CHORALE_SLOT_BYTES",
           setup.slot_bytes         ? setup.slot_bytes
           : setup.path == PIPELINE ? "1152"
                                    : "4k",
           1);
    setenv("CHORALE_DIRECT_BYTES", setup.registers ? "1" : "1G", 1);
    setenv("CHORALE_TRANSPORT",
           setup.transports ? setup.transports
           : setup.uses_ib  ? "cuda_ipc,ib"
                            : "cuda_ipc,tcp",
           1);
    setenv("CHORALE_IB_GPU_DIRECT", "on", 1);
    set_number("CHORALE_MAX_BLOCKS", setup.blocks ? setup.blocks : 2);
    unsetenv("CUDA_VISIBLE_DEVICES");
}

static void equip(int rank, int gpu, bool registers)
{
    CUcontext context;
    cr_assert_eq(cuDevicePrimaryCtxRetain(&context, gpu), CUDA_SUCCESS);
    cr_assert_eq(cuCtxPushCurrent(context), CUDA_SUCCESS);
    cr_assert_eq(cuStreamCreate(&ranks.streams[rank], CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
    cuCtxPopCurrent(&context);
    cuDevicePrimaryCtxRelease(gpu);
    launches_take_names(ranks.streams[rank]); /* of an earlier stream with that handle */

    ASSERT_OK(
        chorale_mem_alloc(CHORALE_MEM_DEVICE, gpu, BUFFER_BYTES, (void **)&ranks.buffers[rank]));
    ranks.expected[rank] = malloc(BUFFER_BYTES);
    cr_assert_not_null(ranks.expected[rank]);
    if (!registers)
        return;
    chorale_registration *registration; /* it ends with the communicator */
    ASSERT_OK(
        chorale_mem_register(ranks.buffers[rank], BUFFER_BYTES, ranks.comms[rank], &registration));
    ASSERT_OK(chorale_registration_wait(registration));
}

void ranks_join(struct setup setup)
{
    int gpus;
    chorale_id id;
    chorale_config config = CHORALE_CONFIG_INIT;
    config.nonblocking = true;
    ranks = (struct ranks){.size = setup.size};
    ranks.is_grid = setup.ranks_per_node > 1 && setup.size % setup.ranks_per_node == 0;
    choose_settings(setup);
    struct rlimit files; /* the mock driver keeps a descriptor for each mapping */
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    ASSERT_OK(chorale_device_count(CHORALE_DEVICE_KIND_CUDA, &gpus));
    ASSERT_OK(chorale_id_create(&id));
    for (int rank = 0; rank < ranks.size; rank++) {
        config.device = rank % gpus;
        ranks.nodes[rank] = setup.ranks_per_node ? rank / setup.ranks_per_node : 0;
        set_number("CHORALE_NODE", ranks.nodes[rank]);
        ASSERT_OK(chorale_comm_init_id(&id, rank, ranks.size, &config, &ranks.comms[rank]));
    }
    for (int rank = 0; rank < ranks.size; rank++)
        ASSERT_OK(chorale_comm_sync(ranks.comms[rank]));
    if (setup.splits)
        replace_with_splits(ranks.comms, ranks.size, !setup.shares_a_process);
    for (int rank = 0; rank < ranks.size; rank++)
        equip(rank, rank % gpus, setup.registers);
}

static void unequip(int rank)
{
    ASSERT_OK(chorale_mem_free(ranks.buffers[rank]));
    free(ranks.expected[rank]);
    cuStreamDestroy(ranks.streams[rank]);
}

void ranks_leave(void)
{
    ranks_check();
    for (int rank = 0; rank < ranks.size; rank++) {
        ASSERT_OK(chorale_comm_destroy(ranks.comms[rank]));
        unequip(rank);
    }
}

void ranks_abort_quietly(int rank)
{
    ASSERT_OK(chorale_comm_leave(ranks.comms[rank]));
    ranks_finish(rank);
    ASSERT_OK(chorale_comm_abort(ranks.comms[rank]));
    ranks.comms[rank] = NULL;
}

void ranks_abort(void)
{
    for (int rank = 0; rank < ranks.size; rank++)
        if (ranks.comms[rank])
            ASSERT_OK(chorale_comm_revoke(ranks.comms[rank]));
    for (int rank = 0; rank < ranks.size; rank++)
        ranks_finish(rank);
    for (int rank = 0; rank < ranks.size; rank++) {
        ASSERT_OK(chorale_comm_abort(ranks.comms[rank]));
        unequip(rank);
    }
    region_count = 0;
}

size_t ranks_reserve(size_t bytes, const char *purpose, ...)
{
    size_t start = region_count ? regions[region_count - 1].end : 0;
    size_t end = start + (bytes / GUARD_BYTES + 3) * GUARD_BYTES;
    cr_assert(region_count < MAX_REGIONS && end <= BUFFER_BYTES, "the buffers are full");
    struct region *region = &regions[region_count++];
    *region = (struct region){.start = start, .end = end};
    va_list values;
    va_start(values, purpose);
    vsnprintf(region->purpose, sizeof region->purpose, purpose, values);
    va_end(values);
    for (int rank = 0; rank < ranks.size; rank++) {
        memset(ranks.buffers[rank] + start, POISON, end - start);
        memset(ranks.expected[rank] + start, POISON, end - start);
    }
    return start + GUARD_BYTES;
}

void ranks_fill(int rank, size_t offset, size_t count, chorale_type type, chorale_op op)
{
    static uint64_t seed;
    reference_fill(type, op, seed++, 0, count, ranks.expected[rank] + offset);
    memcpy(ranks.buffers[rank] + offset, ranks.expected[rank] + offset,
           count * reference_type_bytes(type));
}

void ranks_expect_kernels(int rank, const char *pattern)
{
    char anchored[128];
    regex_t regex;
    snprintf(anchored, sizeof anchored, "^(%s)$", pattern);
    cr_assert_eq(regcomp(&regex, anchored, REG_EXTENDED | REG_NOSUB), 0);
    const char *names = launches_take_names(ranks.streams[rank]);
    cr_assert_eq(regexec(&regex, names, 0, NULL, 0), 0,
                 "rank %d launched \"%s\", not \"%s\", for %s", rank, names, pattern,
                 region_count ? regions[region_count - 1].purpose : "a call");
    regfree(&regex);
}

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void ranks_finish(int rank)
{
    double deadline = cpu_seconds() + DEADLOCK_SECONDS;
    while (launches_are_pending(ranks.streams[rank]) && cpu_seconds() < deadline)
        launches_step();
    chorale_status status = chorale_comm_status(ranks.comms[rank]);
    cr_assert_not(launches_are_pending(ranks.streams[rank]), "rank %d of %d is deadlocked; %s",
                  rank, ranks.size,
                  status == CHORALE_OK ? "it has no error" : chorale_last_error());
}

void ranks_run_a_while(void)
{
    for (int step = 0; step < 1000; step++)
        launches_step();
}

void ranks_compare(int rank)
{
    const unsigned char *got = (void *)ranks.buffers[rank], *wanted = (void *)ranks.expected[rank];
    for (const struct region *region = regions; region < regions + region_count; region++) {
        size_t at = region->start;
        if (memcmp(got + at, wanted + at, region->end - at) == 0)
            continue;
        while (got[at] == wanted[at])
            at++;
        cr_assert_fail("rank %d of %d has %#x, not %#x, at byte %td of %s", rank, ranks.size,
                       got[at], wanted[at], (ptrdiff_t)(at - region->start - GUARD_BYTES),
                       region->purpose);
    }
}

void ranks_check(void)
{
    for (int rank = 0; rank < ranks.size; rank++)
        ranks_finish(rank);
    for (int rank = 0; rank < ranks.size; rank++) {
        ASSERT_OK(chorale_comm_sync(ranks.comms[rank]));
        ranks_compare(rank);
    }
    region_count = 0;
}

void ranks_expect_failure(int rank, chorale_status status, const char *words)
{
    double deadline = cpu_seconds() + DEADLOCK_SECONDS;
    while (chorale_comm_status(ranks.comms[rank]) == CHORALE_OK && cpu_seconds() < deadline)
        launches_step();
    cr_assert_eq(chorale_comm_status(ranks.comms[rank]), status, "%s", chorale_last_error());
    cr_assert(strstr(chorale_last_error(), words), "no \"%s\" in: %s", words, chorale_last_error());
}

size_t ranks_zero_copies(int rank)
{
    size_t count;
    ASSERT_OK(chorale_comm_zero_copy_count(ranks.comms[rank], &count));
    return count;
}
