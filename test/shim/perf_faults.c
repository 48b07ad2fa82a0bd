/* Preloaded into chorale-perf by test/perf/fixture.sh, to inject the fault that FAULT names. */
#include <chorale.h>
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

/* These ranks are not neighbours in a ring, so only a test of this pair triggers the fault. */
#define VICTIM 1
#define SENDER 3

#define NODE_RANKS 4
#define LARGE_COUNT 1024
#define NO_TYPE 99
#define HEAVY_BYTES (4 << 20)

static bool is_injected(const char *fault)
{
    const char *injected = getenv("FAULT");
    return injected && !strcmp(injected, fault);
}

static int rank_in(const chorale_comm *comm)
{
    int rank = -1;
    chorale_comm_rank(comm, &rank);
    return rank;
}

chorale_status chorale_allreduce(const void *send, void *recv, size_t count, chorale_type type,
                                 chorale_op op, chorale_comm *comm, chorale_stream stream)
{
    bool is_victim = rank_in(comm) == VICTIM;
    float *last = (float *)recv + count - 1, before = *last;
    chorale_status status = REAL(chorale_allreduce)(
        send, recv, count, is_victim && is_injected("refused") ? NO_TYPE : type, op, comm, stream);
    if (is_victim && is_injected("changed"))
        *last += 1;
    if (is_victim && is_injected("unaligned")) {
        *last += (float)(count % 2);
        for (size_t i = 0; i < 2 && (uintptr_t)recv % 16; i++)
            ((float *)recv)[i] += 1;
    }
    if (is_victim && is_injected("unwritten") && send != recv)
        *last = before;
    return status;
}

/* A fake clock for the tool. It advances only in receives, so load on the machine cannot change
 * which pairs are reported as slow. */
static long elapsed_ms;

static bool is_in_program(const void *address)
{
    const char *program = (const char *)getauxval(AT_PHDR); /* NOLINT(performance-no-int-to-ptr) */
    Dl_info found, own;
    return dladdr(address, &found) && dladdr(program, &own) && found.dli_fbase == own.dli_fbase;
}

int clock_gettime(clockid_t clock, struct timespec *now) /* NOLINT(readability-inconsistent-*) */
{
    /* The libraries read the clock in spin loops, where a dladdr() for each call would be slow. */
    static _Thread_local __typeof__(clock_gettime) *real;
    static _Thread_local const void *library_caller;
    const void *caller = __builtin_return_address(0);
    if (caller != library_caller && is_in_program(caller)) {
        *now = (struct timespec){elapsed_ms / 1000, elapsed_ms % 1000 * 1000000};
        return 0;
    }
    library_caller = caller;
    if (!real)
        real = REAL(clock_gettime);
    return real(clock, now);
}

static bool is_slowed(size_t count)
{
    /* A measurement goes from the small size to the large. */
    static bool was_large, is_measured_again;
    bool is_large = count >= LARGE_COUNT;
    is_measured_again |= was_large && !is_large;
    was_large = is_large;
    return is_injected(is_large ? "low_bandwidth" : "high_latency") ||
           (is_injected("slow_once") && !is_measured_again);
}

static unsigned char *to_corrupt;

chorale_status chorale_recv(void *buffer, size_t count, chorale_type type, int peer,
                            chorale_comm *comm, chorale_stream stream)
{
    const char *transport = "";
    chorale_comm_transport(comm, peer, &transport);
    int rank = rank_in(comm);
    bool is_hit = rank == VICTIM && peer == SENDER && !strcmp(transport, "shm");
    bool is_far = is_injected("far") && rank / NODE_RANKS != peer / NODE_RANKS;
    elapsed_ms += is_far || (is_hit && is_slowed(count)) ? 10 : 1;
    if (count && (is_injected("all_corrupt") || (is_hit && is_injected("corrupt"))))
        to_corrupt = buffer;
    if (is_hit && is_injected("stalled"))
        REAL(chorale_recv)(buffer, count, type, peer, comm, stream); /* one more than is sent */
    return REAL(chorale_recv)(buffer, count, is_hit && is_injected("broken") ? NO_TYPE : type, peer,
                              comm, stream);
}

chorale_status chorale_group_end(void)
{
    chorale_status status = REAL(chorale_group_end)();
    if (to_corrupt)
        *to_corrupt ^= 1;
    to_corrupt = NULL;
    return status;
}

static void *sleep_until_exit(void *unused)
{
    (void)unused;
    for (;;)
        pause();
    return NULL;
}

/* Leaks a known amount of each resource that `chorale-perf split` counts. */
int MPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm *newcomm)
{
    int rank, pipe_fds[2];
    pthread_t thread;
    MPI_Comm_rank(comm, &rank);
    if (rank == VICTIM && is_injected("heavy_split") &&
        (pthread_create(&thread, NULL, sleep_until_exit, NULL) != 0 || pipe(pipe_fds) != 0 ||
         mmap(NULL, HEAVY_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE,
              -1, 0) == MAP_FAILED))
        abort();
    return REAL(MPI_Comm_split)(comm, color, key, newcomm);
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    printf("# MPI_THREAD_MULTIPLE: %s\n", required == MPI_THREAD_MULTIPLE ? "yes" : "no");
    return REAL(MPI_Init_thread)(argc, argv, required, provided);
}
