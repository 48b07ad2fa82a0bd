/* What communicators take from the machine, and whether they give it back. */
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "test/faults/cases.h"
#include "test/faults/isolation.h"
#include "test/support/process.h"

#define MAX_DESCRIPTORS 256
#define WARM_UP_CYCLES 10
#define GPU_CYCLES_PER_CALL 25
#define SETTLE_S 0.2
#define IDLE_S 2.0
#define NAMES_BYTES 300

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

static long descriptors(void)
{
    return process_count_fds();
}

static long threads(void)
{
    return process_count_threads();
}

static long heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return (long)(heap.uordblks + heap.hblkhd);
}

static FILE *open_file(const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file)
        die("opening %s: %m", path);
    return file;
}

static long resident_bytes(void)
{
    FILE *file = open_file("/proc/self/statm");
    long pages = 0;
    expect(fscanf(file, "%*d %ld", &pages) == 1, "cannot read /proc/self/statm");
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE);
}

/* A mapping that leaks may have no resident page. */
static long mappings(void)
{
    FILE *file = open_file("/proc/self/maps");
    long lines = 0;
    for (int c; (c = getc(file)) != EOF;)
        lines += c == '\n';
    fclose(file);
    return lines;
}

static long gpu_bytes(void)
{
    return scenario.gpu ? -(long)self.device->free_bytes() : 0;
}

/* The slack is for caches. ASan holds back freed memory, and looks for leaks by itself. */
static const struct resource {
    const char *name;
    long (*read)(void);
    long slack;
    bool is_skewed_by_asan;
    bool is_read_after; /* a live communicator starts some threads only if timing calls for them */
} resources[] = {
    {"descriptors", descriptors, .slack = 2},
    {"threads", threads, .is_read_after = true},
    {"bytes of heap", heap_bytes, 64 * KIB, .is_skewed_by_asan = true},
    {"resident bytes", resident_bytes, 4 * MIB, .is_skewed_by_asan = true},
    {"mappings", mappings, 32, .is_skewed_by_asan = true},
    {"bytes of GPU memory", gpu_bytes, .slack = 16 * MIB},
};

static void read_settled(bool is_after, long *values)
{
    sleep_s(SETTLE_S); /* the id's server ends by itself; joined threads stay listed briefly */
    rank_barrier();
    for (size_t i = 0; i < LENGTH(resources); i++)
        if (resources[i].is_read_after == is_after)
            values[i] = resources[i].read();
    rank_barrier();
}

/* Memory is read while a communicator lives, since an aborted one's may stay until the next
 * creation. */
static void read_resources(long *values, char thread_names[NAMES_BYTES])
{
    chorale_comm *comm = rank_connect();
    read_settled(false, values);
    EXPECT_OK(chorale_comm_destroy(comm));
    read_settled(true, values);
    process_name_threads(thread_names, NAMES_BYTES);
}

static void use_and_destroy(chorale_comm *comm, int cycle)
{
    /* Only a large call makes the peers map this rank's memory. */
    struct call call = {.count = scenario.layout->zero_copy ? 256 * KIB : 100, .seed = cycle};
    if (!scenario.gpu || cycle % GPU_CYCLES_PER_CALL == 0)
        EXPECT_OK(run_call(comm, call));
    EXPECT_OK(chorale_comm_destroy(comm));
}

static void abort_unused(chorale_comm *comm, int cycle)
{
    (void)cycle;
    rank_barrier(); /* or the abort could fail the peer's creation */
    EXPECT_OK(chorale_comm_abort(comm));
}

static void expect_flat_cycles(void (*end)(chorale_comm *, int))
{
    struct rlimit limit = {MAX_DESCRIPTORS, MAX_DESCRIPTORS};
    expect(setrlimit(RLIMIT_NOFILE, &limit) == 0, "limiting descriptors: %m");
    rank_open();
    const char *name = scenario.layout->name;
    int cycles = strcmp(name, "shm") == 0 || strcmp(name, "cuda_ipc") == 0 ? 1000 : 100;
    long before[LENGTH(resources)], after[LENGTH(resources)];
    char names_before[NAMES_BYTES], names_after[NAMES_BYTES];
    for (int cycle = 0; cycle < WARM_UP_CYCLES; cycle++)
        end(rank_connect(), cycle);
    read_resources(before, names_before);
    for (int cycle = WARM_UP_CYCLES; cycle < cycles; cycle++)
        end(rank_connect(), cycle);
    read_resources(after, names_after);
    for (size_t i = 0; i < LENGTH(resources); i++)
        expect(after[i] - before[i] <= resources[i].slack ||
                   (IS_SANITIZED && resources[i].is_skewed_by_asan),
               "%d cycles left %ld more %s; the threads were %s, and are %s",
               cycles - WARM_UP_CYCLES, after[i] - before[i], resources[i].name, names_before,
               names_after);
}

static void cycle_with_destroy(void)
{
    expect_flat_cycles(use_and_destroy);
}

static void cycle_with_abort(void)
{
    expect_flat_cycles(abort_unused);
}

static chorale_comm *duplicate(chorale_comm *parent)
{
    chorale_comm *comm;
    EXPECT_OK(chorale_comm_split(parent, 0, 0, NULL, &comm));
    return comm;
}

static void cycle_with_splits(void)
{
    rank_open();
    chorale_comm *parent = rank_connect();
    bool is_fast = strcmp(scenario.layout->name, "shm") == 0 && !IS_SANITIZED;
    int cycles = is_fast ? 20000 : 200, cycles_per_use = is_fast ? 100 : 5;
    long before[LENGTH(resources)], after[LENGTH(resources)];
    for (int cycle = -WARM_UP_CYCLES; cycle < cycles; cycle++) {
        if (cycle == 0)
            read_settled(false, before);
        if (cycle % cycles_per_use == 0)
            use_and_destroy(duplicate(parent), cycle);
        else
            EXPECT_OK(chorale_comm_destroy(duplicate(parent)));
    }
    read_settled(false, after);
    for (size_t i = 0; i < LENGTH(resources); i++)
        expect(resources[i].is_read_after || after[i] - before[i] <= resources[i].slack ||
                   (IS_SANITIZED && resources[i].is_skewed_by_asan),
               "%d splits left %ld more %s", cycles, after[i] - before[i], resources[i].name);
    EXPECT_OK(chorale_comm_destroy(parent));
}

static void expect_at_most(const char *what, long added, long limit)
{
    expect(added <= limit, "the duplicates added %ld %s, where %ld are allowed", added, what,
           limit);
}

/* A network link has sockets, and a GPU's inboxes are large, so there only some are used. */
static void keep_many_duplicates(void)
{
    enum { COUNT = 1000, SHARED_THREADS = 4 };
    static chorale_comm *comms[COUNT];
    struct rlimit limit = {MAX_DESCRIPTORS, MAX_DESCRIPTORS};
    expect(setrlimit(RLIMIT_NOFILE, &limit) == 0, "limiting descriptors: %m");
    chorale_comm *parent = rank_start();
    sleep_s(SETTLE_S);
    long fds = descriptors(), thread_count = threads(), resident = resident_bytes();
    for (int i = 0; i < COUNT; i++)
        comms[i] = duplicate(parent);
    expect_at_most("descriptors", descriptors() - fds, 0);
    expect_at_most("threads", threads() - thread_count, 0);
    if (!IS_SANITIZED)
        expect_at_most("resident bytes each", (resident_bytes() - resident) / COUNT, 256 * KIB);
    size_t bytes;
    EXPECT_OK(chorale_comm_gpu_bytes(comms[0], &bytes));
    expect_at_most("bytes of GPU memory each", (long)bytes, 2 * MIB);
    rank_barrier();

    EXPECT_OK(chorale_comm_destroy(parent));
    for (int i = 0; i < COUNT; i += scenario.gpu || scenario.layout->far ? 50 : 1)
        EXPECT_OK(run_call(comms[i], (struct call){.count = 100, .seed = i}));
    expect_at_most("threads", threads() - thread_count, SHARED_THREADS);
    for (int i = 0; i < COUNT; i++) /* each rank in another order */
        EXPECT_OK(chorale_comm_destroy(comms[self.rank ? i : COUNT - 1 - i]));
}

static double cpu_time_s(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static void idle_after_traffic(void)
{
    chorale_comm *comm = rank_start();
    expect_working(comm);
    rank_barrier();
    sleep_s(1);
    double start_s = now_s(), used_s = cpu_time_s();
    sleep_s(IDLE_S);
    double percent = 100 * (cpu_time_s() - used_s) / (now_s() - start_s);
    struct rank_state *state = &trial.shared->ranks[self.rank];
    snprintf(state->note, sizeof state->note, "idle at %.2f%% of a core", percent);
    expect(percent < 1, "%s", state->note);
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

static void make_large_calls(void)
{
    chorale_comm *comm = rank_start();
    EXPECT_OK(run_call(comm, (struct call){LARGE_ALLREDUCE}));
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

/* GPU memory is measured for the whole GPU. */
const struct fault_case resource_cases[] = {
    {"cycles_of_create_and_destroy_leak_nothing", cycle_with_destroy, .cpu = {"*", 2},
     .gpu = {"cuda_ipc,*-zero-copy,staged,tcp,ucx,ib", 2}, .extra_s = 90, .needs_whole_gpu = true},
    {"cycles_of_create_and_abort_leak_nothing", cycle_with_abort, .cpu = {"shm,tcp,ucx,ofi,ib", 2},
     .gpu = {"cuda_ipc,staged,tcp,ucx,ib", 2}, .extra_s = 90, .needs_whole_gpu = true},
    {"cycles_of_split_and_destroy_leak_nothing", cycle_with_splits, .cpu = {"*", 2},
     .gpu = {"cuda_ipc,staged,tcp", 2}, .extra_s = 90, .needs_whole_gpu = true},
    {"thousand_duplicates_take_no_thread_or_descriptor", keep_many_duplicates,
     .cpu = {"shm,tcp", 2}, .gpu = {"cuda_ipc", 2}, .extra_s = 30},
    {"idle_communicator_uses_under_1_percent_of_a_core", idle_after_traffic, .cpu = {"*", 2},
     .gpu = {"*-zero-copy,tcp,ucx,ib", 2}},
    {"dev_shm_of_1_mb_is_enough", make_large_calls, .cpu = {"*", 3},
     .gpu = {"*-zero-copy,staged", 2}, .prepare = isolate_with_tiny_dev_shm},
    {0},
};
