#include "test/nccl/client.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define POISON (-7)
#define PATIENCE_S 20

static const char usage[] = "usage: test/launch N client cpu|gpu [PATTERN]    (N is 3 or 4)\n"
                            "       client start                   two ranks, without MPI\n";

struct client self;
static int host[MOST_COUNT];
static const char *chosen;

bool expect_result(ncclResult_t got, ncclResult_t wanted, const char *what)
{
    return expect(got == wanted, "%s gave %d, not %d: %s", what, got, wanted,
                  ncclGetLastError(NULL));
}

void expect_last_error(const char *words)
{
    expect(strstr(ncclGetLastError(NULL), words), "\"%s\" lacks \"%s\"", ncclGetLastError(NULL),
           words);
}

ncclUniqueId share_id(int maker)
{
    ncclUniqueId id = {0};
    if (self.rank == maker)
        OK(ncclGetUniqueId(&id));
    any_rank(MPI_COMM_WORLD, false);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, maker, MPI_COMM_WORLD);
    return id;
}

static int value_of(int rank, int i)
{
    return (rank + 1) * (i % 1021 + 1) + rank * rank;
}

void fill(void)
{
    for (int i = 0; i < MOST_COUNT; i++)
        host[i] = value_of(self.rank, i);
    self.device->copy_now(self.in, host, sizeof host);
    for (int i = 0; i < MOST_COUNT; i++)
        host[i] = POISON;
    self.device->copy_now(self.out, host, sizeof host);
}

static void fetch(int first, int count)
{
    for (double start_s = now_s(); !self.device->streams_are_idle(); nap(start_s))
        if (!expect(now_s() < start_s + PATIENCE_S, "a stream is stuck"))
            return;
    self.device->copy_now(host, self.out + first, count * sizeof *host);
}

static int read_output(int index)
{
    fetch(index, 1);
    return *host;
}

void expect_output(int first, int count, int rank, int from)
{
    fetch(first, count);
    for (int i = 0; i < count && !verdict_failed(); i++) {
        int wanted = 0;
        for (int each = 0; each < self.size; each++)
            wanted += rank == each || rank == EVERY_RANK ? value_of(each, from + i) : 0;
        expect(host[i] == wanted, "element %d is %d, not %d", first + i, host[i], wanted);
    }
}

void expect_poison(int first)
{
    expect(read_output(first) == POISON, "element %d was written", first);
}

ncclResult_t await_state(ncclComm_t comm)
{
    ncclResult_t state = ncclInProgress;
    for (double start_s = now_s(); OK(ncclCommGetAsyncError(comm, &state)) &&
                                   state == ncclInProgress && now_s() < start_s + PATIENCE_S;)
        nap(start_s);
    return state;
}

void expect_working(ncclComm_t comm, int rank, int size)
{
    int its_rank = -1, its_size = -1, one = 1;
    if (!OK(ncclCommUserRank(comm, &its_rank)) || !OK(ncclCommCount(comm, &its_size)))
        return;
    expect(its_rank == rank && its_size == size, "rank %d of %d, not %d of %d", its_rank, its_size,
           rank, size);
    self.device->copy_now(self.out, &one, sizeof one);
    OK(ncclAllReduce(self.out, self.out, 1, ncclInt32, ncclSum, comm, self.stream));
    expect(read_output(0) == size, "%d ones do not add up", size);
}

static bool run_cases(const char *kind, const struct client_case *cases)
{
    bool ok = true;
    for (; cases->name; cases++) {
        if (fnmatch(chosen, cases->name, FNM_EXTMATCH) != 0)
            continue;
        fill();
        if (OK(ncclCommInitRank(&self.comm, self.size, share_id(0), self.rank)))
            cases->run();
        bool failed = any_rank(MPI_COMM_WORLD, verdict_failed());
        OK(failed ? ncclCommAbort(self.comm) : ncclCommDestroy(self.comm));
        ok &= !any_rank(MPI_COMM_WORLD, verdict_failed());
        char name[128];
        snprintf(name, sizeof name, "nccl/%s/%s", kind, cases->name);
        verdict_report(MPI_COMM_WORLD, name);
    }
    return ok;
}

/* For tests of the variables. It leaves its communicators to the end of the process. */
static int start_two_ranks(void)
{
    ncclUniqueId id;
    ncclComm_t comms[2];
    ncclResult_t result = ncclGetUniqueId(&id);
    ncclGroupStart();
    for (int rank = 0; rank < 2 && result == ncclSuccess; rank++)
        result = ncclCommInitRank(&comms[rank], 2, id, rank);
    if (ncclGroupEnd() == ncclSuccess && result == ncclSuccess)
        return EXIT_SUCCESS;
    printf("failed: %s\n", ncclGetLastError(NULL));
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    const char *kind = argc == 2 || argc == 3 ? argv[1] : "";
    chosen = argc == 3 ? argv[2] : "*";
    if (strcmp(kind, "start") == 0)
        return start_two_ranks();
    setenv("CHORALE_TIMEOUT", "10", 0);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self.size);
    const struct client_case *further = (struct client_case[]){{0}};
    if (strcmp(kind, "cpu") == 0) {
        setenv("CUDA_VISIBLE_DEVICES", "", 1);
        self.device = &cpu_device;
    }
#ifdef CHORALE_WITH_CUDA
    if (strcmp(kind, "gpu") == 0) {
        self.device = &gpu_device;
        further = gpu_cases;
    }
#endif
    const char *problem = self.device && self.size >= 3 ? self.device->open(self.rank) : usage;
    if (problem)
        die("%s", problem);
    self.stream = self.device->streams[0];
    if (ncclMemAlloc((void **)&self.in, sizeof host) ||
        ncclMemAlloc((void **)&self.out, sizeof host))
        die("%s", ncclGetLastError(NULL));
    bool ok = run_cases(kind, call_cases);
    ok &= run_cases(kind, life_cases);
    ok &= run_cases(kind, further);
    ok &= ncclMemFree(self.in) == ncclSuccess && ncclMemFree(self.out) == ncclSuccess;
    MPI_Finalize();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
