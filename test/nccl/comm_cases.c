/* Making and ending communicators. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/nccl/client.h"
#include "test/support/process.h"

static bool is_last(void)
{
    return self.rank == self.size - 1;
}

static void use_and_destroy(ncclComm_t comm, int rank, int size)
{
    expect_working(comm, rank, size);
    OK(ncclCommDestroy(comm));
}

static void config_may_be_shorter_or_longer(void)
{
    struct {
        ncclConfig_t known;
        char newer[64];
    } config = {NCCL_CONFIG_INITIALIZER, "unknown fields"};
    ncclComm_t comm;
    config.known.size = sizeof config;
    config.known.netName = "Socket";
    if (OK(ncclCommInitRankConfig(&comm, self.size, share_id(0), self.rank, &config.known)))
        use_and_destroy(comm, self.rank, self.size);
    config.known.size = offsetof(ncclConfig_t, cgaClusterSize);
    config.known.maxCTAs = -5;
    if (OK(ncclCommInitRankConfig(&comm, self.size, share_id(0), self.rank, &config.known)))
        use_and_destroy(comm, self.rank, self.size);
    config.known.size = sizeof config.known;
    EXPECT(ncclInvalidArgument,
           ncclCommInitRankConfig(&comm, 1, (ncclUniqueId){0}, 0, &config.known));
    expect_last_error("maxCTAs");
    EXPECT(ncclInvalidArgument,
           ncclCommInitRankConfig(&comm, 1, (ncclUniqueId){0}, 0, &(ncclConfig_t){0}));
}

/* The last rank holds back until the others have seen each call return. */
static void nonblocking_calls_are_polled(void)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclUniqueId id = share_id(0);
    ncclComm_t comms[2] = {0};
    for (int i = 0; i < 2; i++) {
        if (is_last())
            wait_for_ranks(MPI_COMM_WORLD);
        EXPECT(ncclInProgress,
               i ? ncclCommSplit(comms[0], 0, -self.rank, &comms[1], NULL)
                 : ncclCommInitRankConfig(comms, self.size, id, self.rank, &config));
        ncclResult_t state;
        if (!is_last() && OK(ncclCommGetAsyncError(comms[0], &state)))
            EXPECT(ncclInProgress, state);
        if (!is_last())
            wait_for_ranks(MPI_COMM_WORLD);
        OK(await_state(comms[0]));
    }
    expect_working(comms[1], self.size - 1 - self.rank, self.size);
    for (int member = 0; member < self.size; member++) { /* as PyTorch makes its groups */
        ncclComm_t lone;
        int color = self.rank == member ? 0 : NCCL_SPLIT_NOCOLOR;
        EXPECT(ncclInProgress, ncclCommSplit(comms[0], color, 0, &lone, NULL));
        if (OK(await_state(comms[0])) && lone)
            use_and_destroy(lone, 0, 1);
    }
    OK(ncclGroupStart());
    OK(ncclCommFinalize(comms[1]));
    EXPECT(ncclInProgress, ncclGroupEnd());
    OK(await_state(comms[1]));
    for (int i = 0; i < 2; i++)
        OK(ncclCommDestroy(comms[i]));
}

static void initialisation_may_be_grouped(void)
{
    ncclUniqueId ids[] = {share_id(0), share_id(1)};
    ncclComm_t comms[2];
    OK(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        OK(ncclCommInitRank(&comms[i ^ self.rank % 2], self.size, ids[i ^ self.rank % 2],
                            self.rank));
    OK(ncclGroupEnd());
    for (int i = 0; i < 2; i++)
        use_and_destroy(comms[i], self.rank, self.size);
}

/* Collective. Returns the socket that reserves the port. */
static int set_comm_id(const char *host)
{
    unsigned port;
    int fd = process_reserve_port(&port);
    if (fd < 0)
        die("cannot reserve a port");
    char address[64];
    snprintf(address, sizeof address, "%s:%u", host, port);
    MPI_Bcast(address, sizeof address, MPI_CHAR, 0, MPI_COMM_WORLD);
    setenv("NCCL_COMM_ID", address, 1);
    return fd;
}

static void ranks_meet_at_comm_id_with_their_own_ids_or_one_ranks(void)
{
    int fd = set_comm_id("localhost");
    ncclUniqueId own, shared[] = {share_id(0), share_id(1)};
    ncclComm_t comm;
    OK(ncclGetUniqueId(&own));
    if (OK(ncclCommInitRank(&comm, 1, own, 0)))
        use_and_destroy(comm, 0, 1);
    if (OK(ncclCommInitRank(&comm, self.size, own, self.rank)))
        use_and_destroy(comm, self.rank, self.size);
    unsetenv("NCCL_COMM_ID");
    if (OK(ncclCommInitRankScalable(&comm, self.size, self.rank, 2, shared, NULL)))
        use_and_destroy(comm, self.rank, self.size);
    close(fd);
}

static void expect_threads(int threads)
{
    for (double start_s = now_s(); process_count_threads() > threads && now_s() < start_s + 5;)
        poll_pause(start_s);
    expect(process_count_threads() <= threads, "there are %d threads, not %d",
           process_count_threads(), threads);
}

static void scalable_initialisation_leaves_no_id_open(void)
{
    int threads = process_count_threads();
    ncclUniqueId ids[] = {share_id(0), share_id(2)};
    ncclComm_t comm;
    if (OK(ncclCommInitRankScalable(&comm, self.size, self.rank, 2, ids, NULL)))
        use_and_destroy(comm, self.rank, self.size);
    expect_threads(threads);
}

static void lone_rank_takes_any_id(void)
{
    int threads = process_count_threads();
    ncclUniqueId id;
    ncclComm_t comm;
    for (int i = 0; i < 3; i++) { /* rubbish, a new one, and that again */
        if (i == 0)
            memset(&id, 0xa5, sizeof id);
        else if (i == 1)
            OK(ncclGetUniqueId(&id));
        if (OK(ncclCommInitRank(&comm, 1, id, 0)))
            use_and_destroy(comm, 0, 1);
    }
    expect_threads(threads);
}

static void split_without_the_last(void)
{
    ncclComm_t comm = self.comm;
    OK(ncclCommSplit(self.comm, is_last() ? NCCL_SPLIT_NOCOLOR : 7, 0, &comm, NULL));
    if (is_last())
        expect(!comm, "a rank with no color has a communicator");
    else
        use_and_destroy(comm, self.rank, self.size - 1);
}

static void revoked_communicator_is_quiet_and_can_be_split(void)
{
    if (self.rank == 0 && self.device->ordinal >= 0)
        OK(ncclAllReduce(self.in, self.out, 1, ncclInt32, ncclSum, self.comm, self.stream));
    wait_for_ranks(MPI_COMM_WORLD);
    OK(ncclCommRevoke(self.comm, NCCL_REVOKE_DEFAULT));
    OK(await_state(self.comm));
    EXPECT(ncclInvalidUsage, ncclCommFinalize(self.comm));
    expect(ncclSend(self.in, 1, ncclInt32, 0, self.comm, self.stream), "it still takes calls");
    split_without_the_last();
}

static void shrink_without_rank_1(int flags)
{
    ncclComm_t comm;
    wait_for_ranks(MPI_COMM_WORLD);
    if (self.rank != 1 && OK(ncclCommShrink(self.comm, (int[]){1}, 1, &comm, NULL, flags))) {
        OK(await_state(self.comm));
        use_and_destroy(comm, self.rank - (self.rank > 1), self.size - 1);
    }
}

static void shrink_works_with_and_without_abort(void)
{
    shrink_without_rank_1(NCCL_SHRINK_DEFAULT);
    expect_working(self.comm, self.rank, self.size);
    shrink_without_rank_1(NCCL_SHRINK_ABORT);
    OK(ncclCommRevoke(self.comm, NCCL_REVOKE_DEFAULT));
}

static void bad_config_on_one_rank_fails_the_others_split_and_shrink(void)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.maxCTAs = is_last() ? -5 : config.maxCTAs;
    ncclResult_t wanted = is_last() ? ncclInvalidArgument : ncclRemoteError;
    ncclComm_t comm;
    EXPECT(wanted, ncclCommSplit(self.comm, 0, 0, &comm, &config));
    expect_last_error("maxCTAs");
    EXPECT(wanted, ncclCommShrink(self.comm, NULL, 0, &comm, &config, NCCL_SHRINK_DEFAULT));
    expect_last_error("maxCTAs");
    split_without_the_last();
    if (OK(ncclCommShrink(self.comm, NULL, 0, &comm, NULL, NCCL_SHRINK_DEFAULT)))
        use_and_destroy(comm, self.rank, self.size);
}

static void expect_failure(ncclResult_t of_the_call, ncclResult_t wanted, const char *words)
{
    ncclResult_t state = of_the_call;
    for (double start_s = now_s(); state == ncclSuccess && now_s() < start_s + 5;
         poll_pause(start_s))
        OK(ncclCommGetAsyncError(self.comm, &state));
    EXPECT(wanted, state);
    expect_last_error(words);
}

static void abort_comm(void)
{
    OK(ncclCommAbort(self.comm));
    self.comm = NULL;
}

/* PyTorch aborts at exit, which must not fail a rank that is only slower to end. */
static void idle_abort_fails_only_ranks_that_wait_for_it(void)
{
    expect_working(self.comm, self.rank, self.size);
    if (self.rank == 1)
        abort_comm();
    wait_for_ranks(MPI_COMM_WORLD);
    sleep_s(0.3);
    if (self.comm)
        OK(await_state(self.comm));
    wait_for_ranks(MPI_COMM_WORLD);
    if (self.comm)
        expect_failure(
            ncclAllReduce(self.in, self.out, 1, ncclInt32, ncclSum, self.comm, self.stream),
            ncclRemoteError, "rank 1 (");
    wait_for_ranks(MPI_COMM_WORLD);
    abort_comm();
}

static void mismatch_is_named(void)
{
    expect_failure(ncclAllReduce(self.in, self.out, 1024 + is_last(), ncclInt32, ncclSum, self.comm,
                                 self.stream),
                   ncclInvalidUsage, "count 1025");
    wait_for_ranks(MPI_COMM_WORLD);
    abort_comm();
}

void *abort_soon(void *comm)
{
    sleep_s(0.2);
    ncclCommAbort(comm);
    return NULL;
}

/* The last rank never comes. */
static void abort_ends_a_blocking_shrink(void)
{
    pthread_t thread;
    ncclComm_t comm;
    wait_for_ranks(MPI_COMM_WORLD);
    if (is_last() || !expect(!pthread_create(&thread, NULL, abort_soon, self.comm), "no thread")) {
        wait_for_ranks(MPI_COMM_WORLD);
        abort_comm();
        return;
    }
    double start_s = now_s();
    expect(ncclCommShrink(self.comm, NULL, 0, &comm, NULL, NCCL_SHRINK_ABORT) && !comm,
           "it shrank");
    expect(now_s() < start_s + 3, "the abort did not end the shrink");
    pthread_join(thread, NULL);
    self.comm = NULL;
    wait_for_ranks(MPI_COMM_WORLD);
}

static void abort_may_overtake_a_poll(void)
{
    pthread_t thread;
    ncclResult_t state;
    wait_for_ranks(MPI_COMM_WORLD);
    if (!expect(!pthread_create(&thread, NULL, abort_soon, self.comm), "no thread"))
        return;
    for (double start_s = now_s();
         !ncclCommGetAsyncError(self.comm, &state) && now_s() < start_s + 5;)
        ;
    pthread_join(thread, NULL);
    EXPECT(ncclInvalidArgument, ncclCommGetAsyncError(self.comm, &state));
    self.comm = NULL;
}

static void refused_initialisation_ends_the_others_of_its_group(void)
{
    ncclUniqueId id;
    ncclComm_t comms[2];
    double start_s = now_s();
    OK(ncclGetUniqueId(&id));
    OK(ncclGroupStart());
    OK(ncclCommInitRank(&comms[0], 2, id, 0));
    EXPECT(ncclInvalidArgument, ncclCommInitRank(&comms[1], 2, id, 2));
    EXPECT(ncclInvalidArgument, ncclGroupEnd());
    expect_last_error("rank is 2");
    expect(now_s() < start_s + 3, "the group waited for the refused rank");
    OK(ncclCommAbort(comms[0]));
}

static void later_failure_of_a_child_is_not_its_parents(void)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t parent, child;
    if (!OK(ncclCommSplit(self.comm, 0, 0, &parent, &config)))
        return;
    EXPECT(ncclInProgress, ncclCommSplit(parent, 0, 0, &child, NULL));
    OK(await_state(child));
    wait_for_ranks(MPI_COMM_WORLD);
    OK(ncclCommRevoke(child, NCCL_REVOKE_DEFAULT));
    OK(await_state(parent));
    OK(ncclCommDestroy(child));
    OK(ncclCommDestroy(parent));
}

const struct client_case comm_cases[] = {
    CASE(abort_ends_a_blocking_shrink),
    CASE(abort_may_overtake_a_poll),
    CASE(refused_initialisation_ends_the_others_of_its_group),
    CASE(later_failure_of_a_child_is_not_its_parents),
    CASE(config_may_be_shorter_or_longer),
    CASE(nonblocking_calls_are_polled),
    CASE(initialisation_may_be_grouped),
    CASE(ranks_meet_at_comm_id_with_their_own_ids_or_one_ranks),
    CASE(scalable_initialisation_leaves_no_id_open),
    CASE(lone_rank_takes_any_id),
    CASE(split_without_the_last),
    CASE(revoked_communicator_is_quiet_and_can_be_split),
    CASE(shrink_works_with_and_without_abort),
    CASE(bad_config_on_one_rank_fails_the_others_split_and_shrink),
    CASE(idle_abort_fails_only_ranks_that_wait_for_it),
    CASE(mismatch_is_named),
    {0},
};
