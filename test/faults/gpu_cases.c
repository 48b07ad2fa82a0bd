/* What only GPU ranks can get wrong: held streams, kernels that wait, and which GPUs they see. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/faults/cases.h"
#include "test/harness/gpu_device.h"

#define HOLD_TIMEOUT "1"
#define HOLD_S 1.0
#define KERNEL_START_S 0.2

static chorale_comm *launch_without_the_victim(void)
{
    setenv("CHORALE_HOLD_TIMEOUT", HOLD_TIMEOUT, 1);
    chorale_comm *comm = rank_start();
    rank_barrier();
    if (!rank_is_victim())
        EXPECT_OK(launch_call(comm, scenario.test->call));
    rank_notify();
    if (rank_is_victim())
        rank_await_kill();
    return comm;
}

static void only_synchronize(void)
{
    setenv("CHORALE_ON_ERROR", "exit", 1);
    launch_without_the_victim();
    cudaStreamSynchronize(self.device->streams[0]);
    /* As an application would, which now takes the result for good. */
    _exit(EXIT_SUCCESS);
}

static void expect_exit(void)
{
    supervisor_allow_end(0);
    kill_victims();
    int status = supervisor_await_end(0);
    expect(WIFEXITED(status) && WEXITSTATUS(status) != 0, "the survivor ended with wait status %#x",
           status);
    expect(now_s() > trial.shared->fault_s + HOLD_S, "the survivor did not wait before it ended");
    expect_within(trial.shared->fault_s, HOLD_S + NOTICE_WITHIN_S, "the survivor's exit");
    expect(text_names_one_of(stderr_of(0), scenario.test->victims),
           "stderr does not name the victim");
}

static void synchronize_until_aborted(void)
{
    setenv("CHORALE_ON_ERROR", "hold", 1);
    struct aborter aborter;
    aborter_start(&aborter, launch_without_the_victim());
    EXPECT_CUDA(cudaStreamSynchronize(self.device->streams[0]));
    aborter_finish(&aborter);
}

static void expect_hold(void)
{
    kill_victims();
    while (!text_names_one_of(stderr_of(0), scenario.test->victims)) {
        expect_within(trial.shared->fault_s, NOTICE_WITHIN_S, "logging the death");
        supervisor_sleep(0.05);
    }
    supervisor_sleep(2 * HOLD_S);
    supervisor_notify();
}

static bool is_busy(int stream)
{
    return cudaStreamQuery(self.device->streams[stream]) == cudaErrorNotReady;
}

static void start_two(chorale_comm **comms)
{
    comms[0] = rank_start();
    comms[1] = rank_connect();
    rank_warm_up(comms[1]);
    rank_barrier();
}

static void launch_and_see_it_wait(chorale_comm *comm, int stream)
{
    EXPECT_OK(launch_call(comm, (struct call){SMALL_ALLREDUCE, .stream = stream}));
    sleep_s(KERNEL_START_S);
    expect(is_busy(stream), "a call ended without its peer");
}

static void abort_and_see_it_end(chorale_comm *comm, int stream)
{
    double start_s = now_s();
    EXPECT_OK(chorale_comm_abort(comm));
    EXPECT_CUDA(cudaStreamSynchronize(self.device->streams[stream]));
    expect_within(start_s, ABORT_WITHIN_S, "the abort");
}

static void abort_one_and_then_the_other(void)
{
    chorale_comm *comms[2];
    start_two(comms);
    if (self.rank == 0) {
        launch_and_see_it_wait(comms[0], 0);
        launch_and_see_it_wait(comms[1], 1);
        abort_and_see_it_end(comms[0], 0);
        EXPECT_OK(chorale_comm_status(comms[1]));
        expect(is_busy(1), "the abort ended another communicator's call");
        abort_and_see_it_end(comms[1], 1);
    }
    rank_barrier();
    for (int i = 0; i < 2 && self.rank != 0; i++)
        EXPECT_OK(chorale_comm_abort(comms[i]));
    chorale_comm *comm = rank_connect();
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

static void destroy_one_while_the_other_waits(void)
{
    chorale_comm *comms[2];
    struct call call = {SMALL_ALLREDUCE};
    start_two(comms);
    load_call(comms[1], call);
    if (self.rank == 0)
        launch_and_see_it_wait(comms[1], 0);
    double start_s = now_s();
    EXPECT_OK(chorale_comm_destroy(comms[0]));
    expect_within(start_s, ABORT_WITHIN_S, "the destroy");
    rank_barrier();
    EXPECT_OK(self.rank == 0 ? chorale_comm_sync(comms[1]) : make_call(comms[1], call));
    check_call(comms[1], call);
    EXPECT_OK(chorale_comm_destroy(comms[1]));
}

static size_t free_gpu_bytes(void)
{
    size_t free_bytes = 0, total_bytes;
    EXPECT_CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

static void abort_and_only_watch(void)
{
    chorale_comm *comm = rank_start();
    size_t own_bytes;
    EXPECT_OK(chorale_comm_gpu_bytes(comm, &own_bytes));
    if (self.rank == 0)
        launch_and_see_it_wait(comm, 0);
    rank_barrier();
    size_t before = free_gpu_bytes();
    rank_barrier();
    EXPECT_OK(chorale_comm_abort(comm));
    for (double start_s = now_s(); free_gpu_bytes() < before + trial.size * own_bytes * 3 / 4;
         sleep_s(0.02))
        expect_within(start_s, NOTICE_WITHIN_S, "giving the memory back");
    rank_barrier();
}

/* The process outlives the time for which it would otherwise hold its stream. */
static void poll_and_outlast_the_hold(void)
{
    setenv("CHORALE_ON_ERROR", "exit_unless_polled", 1);
    chorale_comm *comm = launch_without_the_victim();
    expect_death(await_status(comm, now_s() + 2 * NOTICE_WITHIN_S), scenario.test->victims);
    sleep_s(2 * HOLD_S);
    expect(is_busy(0), "the failed call has let its stream go");
    destroy_failed(comm);
}

static void publish_uuid(void)
{
    chorale_device_info info = {.size = sizeof info};
    EXPECT_OK(chorale_device_describe(CHORALE_DEVICE_KIND_CUDA, 0, &info));
    for (size_t i = 0; i < sizeof info.uuid; i++)
        scenario.shared->uuid[i] = info.uuid[i];
}

static void show_only_the_published_gpu(void)
{
    char name[48] = "GPU";
    for (int i = 0, used = 3; i < (int)sizeof scenario.shared->uuid; i++) {
        bool has_dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        used += snprintf(name + used, sizeof name - used, "%s%02x", has_dash ? "-" : "",
                         scenario.shared->uuid[i]);
    }
    setenv("CUDA_VISIBLE_DEVICES", name, 1);
}

/* The driver reads the variable once, so rank 0 finds the UUID for the other. */
static void name_the_gpu_differently(void)
{
    if (self.rank == 0) {
        setenv("CUDA_VISIBLE_DEVICES", "0", 1);
        publish_uuid();
    }
    rank_barrier();
    if (self.rank != 0)
        show_only_the_published_gpu();
    chorale_comm *comm = rank_start();
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

const struct fault_case gpu_cases[] = {
    {"held_stream_ends_the_process_and_names_the_victim", only_synchronize, expect_exit,
     .gpu = {"cuda_ipc,*-no-packets,tcp", 2}, .victims = RANK(1), .call = {SMALL_ALLREDUCE}},
    {"held_stream_stays_held_with_on_error_hold", synchronize_until_aborted, expect_hold,
     .gpu = {"cuda_ipc", 2}, .victims = RANK(1), .call = {SMALL_ALLREDUCE}},
    {"held_stream_is_left_to_a_program_that_has_polled", poll_and_outlast_the_hold, kill_victims,
     .gpu = {"cuda_ipc", 2}, .victims = RANK(1), .call = {SMALL_ALLREDUCE}},
    {"abort_gives_gpu_memory_back_by_itself", abort_and_only_watch, .gpu = {"cuda_ipc", 2},
     .needs_whole_gpu = true},
    {"abort_works_while_another_communicators_kernel_waits", abort_one_and_then_the_other,
     .gpu = {"*-zero-copy,staged,tcp", 2}},
    {"destroy_works_while_another_communicators_kernel_waits", destroy_one_while_the_other_waits,
     .gpu = {"*-zero-copy,staged,tcp", 2}},
    {"visible_devices_may_differ_between_ranks", name_the_gpu_differently,
     .gpu = {"*-zero-copy,staged", 2}},
    {0},
};
