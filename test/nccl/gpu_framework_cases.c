/* What PyTorch 2.16 and vLLM 0.36 do with graphs, and with calls that are still in a stream. */
#include <pthread.h>

#include "test/harness/gpu_device.h"
#include "test/nccl/client.h"

#define BYTES (MAX_COUNT * sizeof(int))
#define BATCH_SIZES 4

static void begin_capture(void)
{
    EXPECT_CUDA(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeGlobal));
}

static cudaGraphExec_t end_capture(void)
{
    cudaGraph_t graph = NULL;
    cudaGraphExec_t runnable = NULL;
    if (EXPECT_CUDA(cudaStreamEndCapture(self.stream, &graph))) {
        EXPECT_CUDA(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
        EXPECT_CUDA(cudaGraphDestroy(graph));
    }
    return runnable;
}

static void expect_replay_to_sum(cudaGraphExec_t graph, int count)
{
    fill();
    if (!any_rank(MPI_COMM_WORLD, case_failed()) &&
        EXPECT_CUDA(cudaGraphLaunch(graph, self.stream)))
        expect_output(0, count, EVERY_RANK, 0);
}

static void sum_through(void *segment, int count, ncclComm_t comm)
{
    self.device->copy(segment, self.in, count * sizeof(int), self.stream);
    OK(ncclAllReduce(segment, segment, count, ncclInt32, ncclSum, comm, self.stream));
    self.device->copy(self.out, segment, count * sizeof(int), self.stream);
}

/* PyTorch relaxes the capture mode for its cudaMalloc, but not for the hook that registers. */
static void torch_registers_a_private_pool_during_its_capture(void)
{
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    void *segment = NULL, *handle = NULL;
    begin_capture();
    EXPECT_CUDA(cudaThreadExchangeStreamCaptureMode(&mode));
    EXPECT_CUDA(cudaMalloc(&segment, BYTES));
    EXPECT_CUDA(cudaThreadExchangeStreamCaptureMode(&mode));
    OK(ncclCommRegister(self.comm, segment, BYTES, &handle));
    sum_through(segment, MAX_COUNT, self.comm);
    sleep_s(0.1); /* so that the peers map it while their captures are open */
    cudaGraphExec_t graph = end_capture();
    expect_replay_to_sum(graph, MAX_COUNT);
    OK(ncclCommDeregister(self.comm, handle));
    expect_replay_to_sum(graph, MAX_COUNT);
    EXPECT_CUDA(cudaGraphExecDestroy(graph));
    EXPECT_CUDA(cudaFree(segment));
}

/* The watchdog has found a wait that never ends, and deregisters everything before it aborts. */
static void torch_deregisters_a_window_behind_a_stuck_call(void)
{
    const int next = (self.rank + 1) % self.size,
              previous = (self.rank + self.size - 1) % self.size;
    ncclWindow_t window = NULL;
    OK(ncclCommWindowRegister(self.comm, self.out, BYTES, &window, NCCL_WIN_COLL_SYMMETRIC));
    OK(ncclPutSignal(self.in, 1, ncclInt32, next, window, 0, 0, 0, 0, self.comm, self.stream));
    OK(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){1, previous, 0, 0}, self.comm, self.stream));
    expect_output(0, 1, previous, 0);
    wait_for_ranks(MPI_COMM_WORLD);
    OK(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){1, previous, 0, 0}, self.comm, self.stream));
    const double start_s = now_s();
    OK(ncclCommWindowDeregister(self.comm, window));
    expect(now_s() < start_s + 5, "it has waited for the call");
    wait_for_ranks(MPI_COMM_WORLD);
    OK(ncclCommAbort(self.comm));
    self.comm = NULL;
    expect_poison(1);
}

/* A copy to pageable memory holds up other threads' copies for as long as it waits. */
static void torch_aborts_a_stuck_call_beside_a_copy_and_spares_the_idle(void)
{
    pthread_t thread;
    expect_working(self.comm, self.rank, self.size);
    if (self.rank == 0 &&
        OK(ncclAllReduce(self.in, self.out, 1, ncclInt32, ncclSum, self.comm, self.stream)) &&
        expect(!pthread_create(&thread, NULL, abort_soon, self.comm), "no thread")) {
        const double start_s = now_s();
        int result;
        EXPECT_CUDA(
            cudaMemcpyAsync(&result, self.out, sizeof result, cudaMemcpyDeviceToHost, self.stream));
        pthread_join(thread, NULL);
        expect(now_s() < start_s + 3, "the abort was held up");
        self.comm = NULL;
    }
    wait_for_ranks(MPI_COMM_WORLD);
    sleep_s(0.3);
    if (self.comm)
        OK(await_state(self.comm));
}

/* The largest batch comes first. With VLLM_USE_NCCL_SYMM_MEM the pool grows during a capture, and
 * its new segment becomes a window at once. The communicators are aborted before their graphs. */
static void vllm_replays_its_graphs_after_a_sleep(void)
{
    ncclComm_t comms[2];
    cudaGraphExec_t graphs[BATCH_SIZES];
    ncclWindow_t window;
    void *segment = NULL;
    for (int i = 0; i < 2; i++)
        comms[i] = vllm_join(0, self.size);
    for (int i = 0; i < BATCH_SIZES; i++) {
        const int count = MAX_COUNT >> 4 * i;
        begin_capture();
        if (!segment && OK(ncclMemAlloc(&segment, BYTES)))
            OK(ncclCommWindowRegister(comms[0], segment, BYTES, &window, NCCL_WIN_COLL_SYMMETRIC));
        sum_through(segment, count, comms[0]);
        OK(ncclBroadcast(self.rank ? NULL : self.out, self.out, count, ncclInt32, 0, comms[1],
                         self.stream));
        graphs[i] = end_capture();
    }
    for (int round = 0; round < 2 && !any_rank(MPI_COMM_WORLD, case_failed()); round++) {
        if (round)
            vllm_sleep_and_wake(comms, 2);
        for (int i = BATCH_SIZES; i--;)
            expect_replay_to_sum(graphs[i], MAX_COUNT >> 4 * i);
    }
    for (int i = 0; i < 2; i++)
        OK(ncclCommAbort(comms[i]));
    for (int i = 0; i < BATCH_SIZES; i++)
        EXPECT_CUDA(cudaGraphExecDestroy(graphs[i]));
    OK(ncclMemFree(segment));
}

const struct client_case gpu_framework_cases[] = {
    CASE(torch_registers_a_private_pool_during_its_capture),
    CASE(torch_deregisters_a_window_behind_a_stuck_call),
    CASE(torch_aborts_a_stuck_call_beside_a_copy_and_spares_the_idle),
    CASE(vllm_replays_its_graphs_after_a_sleep),
    {0},
};
