/* Preloaded into chorale-perf by test/perf/rig.sh, to plant the fault that FAULT names. */
#include <chorale.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <time.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

/* They are not neighbours in a ring, so only a test of this very pair meets the fault. */
#define VICTIM 1
#define SENDER 3

#define NODE_RANKS 4
#define LARGE_COUNT 1024
#define NO_TYPE 99

static bool is_planted(const char *fault)
{
    const char *planted = getenv("FAULT");
    return planted && !strcmp(planted, fault);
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
        send, recv, count, is_victim && is_planted("refused") ? NO_TYPE : type, op, comm, stream);
    if (is_victim && is_planted("changed"))
        *last += 1;
    if (is_victim && is_planted("unaligned")) {
        *last += (float)(count % 2);
        for (size_t i = 0; i < 2 && (uintptr_t)recv % 16; i++)
            ((float *)recv)[i] += 1;
    }
    if (is_victim && is_planted("unwritten") && send != recv)
        *last = before;
    return status;
}

/* The tool's own clock moves only in receives, so a crowded machine cannot change its verdicts. */
static long elapsed_ms;

static bool is_in_program(const void *address)
{
    const char *program = (const char *)getauxval(AT_PHDR); /* NOLINT(performance-no-int-to-ptr) */
    Dl_info found, own;
    return dladdr(address, &found) && dladdr(program, &own) && found.dli_fbase == own.dli_fbase;
}

int clock_gettime(clockid_t clock, struct timespec *now) /* NOLINT(readability-inconsistent-*) */
{
    /* The libraries ask in their spins, where a look-up each time would be slow. */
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
    return is_planted(is_large ? "narrow" : "laggy") ||
           (is_planted("hiccup") && !is_measured_again);
}

static unsigned char *to_garble;

chorale_status chorale_recv(void *buffer, size_t count, chorale_type type, int peer,
                            chorale_comm *comm, chorale_stream stream)
{
    const char *transport = "";
    chorale_comm_transport(comm, peer, &transport);
    int rank = rank_in(comm);
    bool is_hit = rank == VICTIM && peer == SENDER && !strcmp(transport, "shm");
    bool is_far = is_planted("far") && rank / NODE_RANKS != peer / NODE_RANKS;
    elapsed_ms += is_far || (is_hit && is_slowed(count)) ? 10 : 1;
    if (count && (is_planted("all_garbled") || (is_hit && is_planted("garbled"))))
        to_garble = buffer;
    if (is_hit && is_planted("stalled"))
        REAL(chorale_recv)(buffer, count, type, peer, comm, stream); /* one more than is sent */
    return REAL(chorale_recv)(buffer, count, is_hit && is_planted("broken") ? NO_TYPE : type, peer,
                              comm, stream);
}

chorale_status chorale_group_end(void)
{
    chorale_status status = REAL(chorale_group_end)();
    if (to_garble)
        *to_garble ^= 1;
    to_garble = NULL;
    return status;
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    printf("# MPI_THREAD_MULTIPLE: %s\n", required == MPI_THREAD_MULTIPLE ? "yes" : "no");
    return REAL(MPI_Init_thread)(argc, argv, required, provided);
}
