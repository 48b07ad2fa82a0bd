/* Set-up and launches on several GPUs, against the mock driver. */
#include <chorale.h>
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/driver/mock.h"

enum { BUFFER_BYTES = 8 << 20, LAUNCHES = 6 };

struct rank {
    int ordinal;
    CUstream stream;
    void *buffer;
    chorale_comm *comm;
};

static CUcontext callers_context;
static bool is_child;

/* A child cannot report to Criterion. */
static void require(bool holds, const char *what)
{
    if (holds && !*mock_first_error())
        return;
    if (!is_child)
        cr_assert_fail("%s: %s; %s", what, mock_first_error(), chorale_last_error());
    fprintf(stderr, "%s: %s; %s\n", what, mock_first_error(), chorale_last_error());
    _exit(EXIT_FAILURE);
}

/* Every call must also leave the caller's context as it was. */
static void require_status(chorale_status got, chorale_status wanted, const char *call)
{
    CUcontext current;
    cuCtxGetCurrent(&current);
    require(got == wanted, call);
    require(current == callers_context, "the current context has changed");
}

#define OK(call) require_status(call, CHORALE_OK, #call)

static void set_up(void)
{
    setenv("CHORALE_IFNAME", "lo", 1);
    setenv("CHORALE_TIMEOUT", "20", 1);
    setenv("CHORALE_LOG", "off", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
}

TestSuite(gpus, .init = set_up, .timeout = 60);

static void make_current(int ordinal)
{
    cuInit(0);
    cuCtxPushCurrent(callers_context = mock_context(ordinal));
}

static void add_buffer_and_stream(struct rank *rank)
{
    CUcontext popped;
    OK(chorale_mem_alloc(CHORALE_MEM_DEVICE, rank->ordinal, BUFFER_BYTES, &rank->buffer));
    cuCtxPushCurrent(mock_context(rank->ordinal));
    cuStreamCreate(&rank->stream, 0);
    cuCtxPopCurrent(&popped);
}

static void join(const chorale_id *id, int number, int size, int device, struct rank *rank)
{
    chorale_config config = CHORALE_CONFIG_INIT;
    config.device = device;
    OK(chorale_comm_init_id(id, number, size, &config, &rank->comm));
}

static void join_all(struct rank *ranks, int size)
{
    chorale_id id;
    OK(chorale_id_create(&id));
    OK(chorale_group_begin());
    for (int number = 0; number < size; number++)
        join(&id, number, size, ranks[number].ordinal, &ranks[number]);
    OK(chorale_group_end());
}

/* One launch of each kernel. The second offers its buffer, and has a link to every peer. */
static void launch_all(const struct rank *rank, const char *transport)
{
    int number, size, device, before = mock_launches(rank->ordinal);
    const char *name;
    char *buffer = rank->buffer;
    OK(chorale_comm_rank(rank->comm, &number));
    OK(chorale_comm_size(rank->comm, &size));
    OK(chorale_comm_device(rank->comm, &device));
    OK(chorale_comm_transport(rank->comm, (number + 1) % size, &name));
    require(device == rank->ordinal, "the rank is on another GPU");
    require(strcmp(name, transport) == 0, name);
    OK(chorale_allreduce(buffer, buffer, 8, CHORALE_INT8, CHORALE_SUM, rank->comm, rank->stream));
    OK(chorale_allreduce(buffer, buffer, BUFFER_BYTES, CHORALE_INT8, CHORALE_SUM, rank->comm,
                         NULL));
    OK(chorale_allreduce(buffer, buffer, BUFFER_BYTES / sizeof(float), CHORALE_FLOAT32, CHORALE_SUM,
                         rank->comm, rank->stream));
    OK(chorale_barrier(rank->comm, rank->stream));
    OK(chorale_send(buffer, 8, CHORALE_INT8, (number + 1) % size, rank->comm, rank->stream));
    OK(chorale_send(buffer, BUFFER_BYTES, CHORALE_INT8, (number + 1) % size, rank->comm,
                    rank->stream));
    OK(chorale_comm_sync(rank->comm));
    require(mock_launches(rank->ordinal) - before == LAUNCHES, "launches went elsewhere");
}

static void register_and_wait(const struct rank *rank, void *buffer, chorale_status wanted)
{
    chorale_registration *registration;
    OK(chorale_mem_register(buffer, BUFFER_BYTES, rank->comm, &registration));
    require_status(chorale_registration_wait(registration), wanted, "waiting for the mappings");
    OK(chorale_mem_deregister(registration));
}

static void leave(const struct rank *rank)
{
    OK(chorale_comm_destroy(rank->comm));
    OK(chorale_mem_free(rank->buffer));
    cuStreamDestroy(rank->stream);
}

/* Rank r is on GPU 7 - r, and the caller has GPU 3 current, or none. */
static void run_on_all_gpus(const char *transport, chorale_status mapping)
{
    struct rank ranks[MOCK_GPUS];
    for (int number = 0; number < MOCK_GPUS; number++) {
        ranks[number].ordinal = MOCK_GPUS - 1 - number;
        add_buffer_and_stream(&ranks[number]);
    }
    join_all(ranks, MOCK_GPUS);
    for (int number = 0; number < MOCK_GPUS; number++) {
        register_and_wait(&ranks[number], ranks[number].buffer, mapping);
        launch_all(&ranks[number], transport);
    }
    for (int number = 0; number < MOCK_GPUS; number++)
        leave(&ranks[number]);
    cr_assert_eq(mock_live_objects(), 0);
}

Test(gpus, ranks_launch_on_their_own_and_restore_the_callers)
{
    make_current(3);
    run_on_all_gpus("cuda_ipc", CHORALE_OK);
}

Test(gpus, a_caller_with_none_current_is_left_with_none)
{
    run_on_all_gpus("cuda_ipc", CHORALE_OK);
}

Test(gpus, without_peer_access_fall_back_to_staging)
{
    setenv("MOCK_NO_PEER_ACCESS", "1", 1);
    make_current(3);
    run_on_all_gpus("staged", CHORALE_ERR_UNAVAILABLE);
}

Test(gpus, on_different_nodes_use_the_proxy)
{
    setenv("CHORALE_TRANSPORT", "tcp", 1);
    make_current(3);
    run_on_all_gpus("tcp", CHORALE_ERR_UNAVAILABLE);
}

/* Returns how many of the ranks have failed. */
static int start_with_limited_memory(int allocations)
{
    chorale_id id;
    chorale_comm *comms[3];
    int failures = 0;
    mock_limit_allocations(1, allocations);
    OK(chorale_id_create(&id));
    for (int number = 0; number < 3; number++) {
        chorale_config config = CHORALE_CONFIG_INIT;
        config.device = number;
        config.nonblocking = true;
        setenv("CHORALE_NODE", number == 2 ? "b" : "a", 1);
        OK(chorale_comm_init_id(&id, number, 3, &config, &comms[number]));
    }
    for (int number = 0; number < 3; number++) {
        chorale_status status = chorale_comm_sync(comms[number]);
        failures += status != CHORALE_OK;
        require(status == CHORALE_OK || number == 1 || strstr(chorale_last_error(), "rank 1"),
                "the rank is not named");
    }
    for (int number = 0; number < 3; number++)
        chorale_comm_destroy(comms[number]);
    cr_assert_eq(mock_live_objects(), 0, "after %d allocations", allocations);
    return failures;
}

Test(gpus, one_that_runs_out_of_memory_fails_all_and_leaks_nothing)
{
    int allocations = 0;
    for (int failures; (failures = start_with_limited_memory(allocations)); allocations++)
        cr_assert(failures == 3 && allocations < 50);
    cr_assert_geq(allocations, 5);
}

Test(gpus, an_aborted_rank_gives_its_memory_back_with_no_further_call)
{
    struct rank rank = {0};
    join_all(&rank, 1);
    cr_assert_gt(mock_live_objects(), 0);
    OK(chorale_comm_abort(rank.comm));
    cr_assert_eq(mock_leaked_objects(), 0);
}

Test(gpus, the_default_is_the_callers_also_in_the_background)
{
    make_current(5);
    chorale_id id;
    struct rank rank = {0};
    chorale_comm *child;
    void *memory;
    int device;
    OK(chorale_id_create(&id));
    OK(chorale_group_begin());
    join(&id, 0, 1, CHORALE_DEVICE_AUTO, &rank);
    OK(chorale_group_end());
    OK(chorale_mem_alloc(CHORALE_MEM_DEVICE, CHORALE_DEVICE_AUTO, 1, &memory));
    OK(chorale_mem_query(memory, NULL, &device));
    cr_assert_eq(device, 5);
    make_current(1);
    OK(chorale_comm_split(rank.comm, 0, 0, NULL, &child));
    OK(chorale_comm_device(child, &device));
    cr_assert_eq(device, 5);
}

Test(gpus, a_buffer_on_another_is_refused_until_it_is_within_reach)
{
    struct rank ranks[2] = {{.ordinal = 2}, {.ordinal = 6}};
    CUdeviceptr plain;
    make_current(6);
    cuMemAlloc(&plain, BUFFER_BYTES);
    void *far = (void *)plain; // NOLINT(performance-no-int-to-ptr)
    join_all(ranks, 2);
    require_status(chorale_send(far, 8, CHORALE_INT8, 1, ranks[0].comm, NULL), CHORALE_ERR_ARGUMENT,
                   "sending it");
    cr_assert(strstr(chorale_last_error(), "GPU 6") && strstr(chorale_last_error(), "GPU 2"));
    register_and_wait(&ranks[1], far, CHORALE_OK); /* which turns on peer access */
    OK(chorale_send(far, 8, CHORALE_INT8, 1, ranks[0].comm, NULL));
}

Test(gpus, copies_need_none_to_be_current)
{
    struct rank ranks[2] = {{.ordinal = 4}, {.ordinal = 7}};
    char text[8] = "";
    add_buffer_and_stream(&ranks[0]);
    add_buffer_and_stream(&ranks[1]);
    OK(chorale_copy(ranks[0].buffer, "carried", sizeof text, NULL));
    OK(chorale_copy(ranks[1].buffer, ranks[0].buffer, sizeof text, ranks[1].stream));
    OK(chorale_copy(text, ranks[1].buffer, sizeof text, NULL));
    cr_assert_str_eq(text, "carried");
}

/* A rank's peers must outlast its wait for their mappings, so all synchronise again before they
 * leave. */
static void run_process(const chorale_id *id, int number, int ordinal, const char *transport)
{
    struct rank rank = {.ordinal = ordinal};
    chorale_comm *no_comm;
    join(id, number, MOCK_GPUS, CHORALE_DEVICE_AUTO, &rank);
    add_buffer_and_stream(&rank);
    register_and_wait(&rank, rank.buffer,
                      strcmp(transport, "cuda_ipc") == 0 ? CHORALE_OK : CHORALE_ERR_UNAVAILABLE);
    launch_all(&rank, transport);
    OK(chorale_comm_split(rank.comm, CHORALE_SPLIT_NONE, 0, NULL, &no_comm));
    leave(&rank);
    require(mock_live_objects() == 0, "something was not released");
}

static void run_processes(bool each_sees_one, const char *transport)
{
    chorale_id id;
    OK(chorale_id_create(&id));
    for (int number = 0; number < MOCK_GPUS; number++) {
        if (fork() != 0)
            continue;
        is_child = true;
        if (each_sees_one)
            setenv("CUDA_VISIBLE_DEVICES", (char[]){(char)('7' - number), '\0'}, 1);
        run_process(&id, number, each_sees_one ? 0 : number, transport);
        _exit(EXIT_SUCCESS);
    }
    for (int left = MOCK_GPUS, status; left > 0; left--)
        cr_assert(wait(&status) > 0 && status == 0, "a rank failed");
}

Test(gpus, processes_spread_over_them_by_their_rank_on_the_node)
{
    run_processes(false, "cuda_ipc");
}

Test(gpus, one_visible_to_each_process_is_enough)
{
    run_processes(true, "cuda_ipc");
}

Test(gpus, one_visible_to_each_process_works_without_peer_access)
{
    setenv("MOCK_NO_PEER_ACCESS", "1", 1);
    run_processes(true, "staged");
}

Test(gpus, the_mock_notices_a_stream_of_another)
{
    struct rank rank = {.ordinal = 1};
    add_buffer_and_stream(&rank);
    rank.ordinal = 0;
    join_all(&rank, 1);
    cr_assert_eq(chorale_barrier(rank.comm, rank.stream), CHORALE_ERR_CUDA);
    cr_assert_str_not_empty(mock_first_error());
}

Test(gpus, allocations_are_within_reach_of_the_others)
{
    struct rank rank = {.ordinal = 1};
    add_buffer_and_stream(&rank);
    make_current(0);
    cr_assert_eq(mock_check_addresses(&rank.buffer, sizeof rank.buffer), CUDA_SUCCESS);
}

Test(gpus, the_mock_notices_an_address_out_of_reach)
{
    setenv("MOCK_NO_PEER_ACCESS", "1", 1);
    struct rank rank = {.ordinal = 1};
    add_buffer_and_stream(&rank);
    make_current(0);
    cr_assert_neq(mock_check_addresses(&rank.buffer, sizeof rank.buffer), CUDA_SUCCESS);
}
