/* Streams, graphs and devices. */
#include "test/nccl/client.h"
#include "test/ranks/gpu_device.h"

#define PART (MOST_COUNT / 4)

static void sum_part(int part, cudaStream_t stream)
{
    OK(ncclAllReduce(self.in + part * PART, self.out + part * PART, PART, ncclInt32, ncclSum,
                     self.comm, stream));
}

static void dawdle(void *context)
{
    (void)context;
    sleep_s(0.05);
}

/* The first call's input comes late on the second stream, and the other way round for outputs. */
static void group_joins_all_of_its_streams(void)
{
    const cudaStream_t *streams = self.device->streams;
    size_t bytes = PART * sizeof(int);
    EXPECT_CUDA(cudaLaunchHostFunc(streams[1], dawdle, NULL));
    self.device->copy(self.out, self.in, bytes, streams[1]);
    OK(ncclGroupStart());
    OK(ncclAllReduce(self.out, self.out, PART, ncclInt32, ncclSum, self.comm, streams[0]));
    sum_part(1, streams[1]);
    OK(ncclGroupEnd());
    self.device->copy(self.out + 2 * PART, self.out + PART, bytes, streams[0]);
    expect_output(0, 2 * PART, EVERY_RANK, 0);
    expect_output(2 * PART, PART, EVERY_RANK, PART);
}

static cudaGraphExec_t capture(int part, bool allocates)
{
    cudaGraph_t graph = NULL;
    cudaGraphExec_t runnable = NULL;
    void *memory = NULL;
    EXPECT_CUDA(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeGlobal));
    if (allocates && EXPECT_CUDA(cudaMallocAsync(&memory, 1, self.stream)))
        EXPECT_CUDA(cudaFreeAsync(memory, self.stream));
    for (int i = 0; i < 3; i++)
        sum_part(part, self.stream);
    if (EXPECT_CUDA(cudaStreamEndCapture(self.stream, &graph))) {
        EXPECT_CUDA(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
        EXPECT_CUDA(cudaGraphDestroy(graph));
    }
    return runnable;
}

/* Each rank holds up another stream, so only the library can keep them all in one order. */
static void replays_and_eager_calls_keep_their_order_across_streams(void)
{
    const cudaStream_t *streams = self.device->streams;
    cudaGraphExec_t graphs[] = {capture(0, false), capture(1, true)};
    for (int round = 0; round < 3 && !any_rank(MPI_COMM_WORLD, verdict_failed()); round++) {
        fill();
        EXPECT_CUDA(cudaLaunchHostFunc(streams[(self.rank + round) % 3], dawdle, NULL));
        EXPECT_CUDA(cudaGraphLaunch(graphs[0], streams[0]));
        sum_part(2, streams[2]);
        EXPECT_CUDA(cudaGraphLaunch(graphs[1], streams[1]));
        sum_part(3, streams[2]);
        expect_output(0, MOST_COUNT, EVERY_RANK, 0);
    }
    OK(verdict_failed() ? ncclCommAbort(self.comm) : ncclCommDestroy(self.comm));
    self.comm = NULL;
    for (int i = 0; i < 2; i++)
        EXPECT_CUDA(cudaGraphExecDestroy(graphs[i]));
}

static void one_thread_drives_the_ranks_of_init_all(void)
{
    int device = self.device->ordinal;
    ncclComm_t comms[2];
    EXPECT(ncclInvalidArgument, ncclCommInitAll(comms, 2, (int[]){device, 999}));
    if (self.rank != 0 || !OK(ncclCommInitAll(comms, 2, (int[]){device, device})))
        return;
    OK(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        OK(ncclBroadcast(self.in + i, self.out + i * PART, PART, ncclInt32, 1, comms[i],
                         self.device->streams[i]));
    OK(ncclGroupEnd());
    for (int i = 0; i < 2; i++) {
        expect_output(i * PART, PART, 0, 1);
        OK(ncclCommDestroy(comms[i]));
    }
}

/* client_test.sh finds the number of workers in the log. */
static void max_ctas_is_taken(void)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.commName = "capped";
    config.maxCTAs = 3;
    ncclComm_t comm;
    if (!OK(ncclCommSplit(self.comm, 0, 0, &comm, &config)))
        return;
    expect_working(comm, self.rank, self.size);
    OK(ncclCommDestroy(comm));
}

const struct client_case gpu_cases[] = {
    CASE(group_joins_all_of_its_streams),
    CASE(replays_and_eager_calls_keep_their_order_across_streams),
    CASE(one_thread_drives_the_ranks_of_init_all),
    CASE(max_ctas_is_taken),
    {0},
};
