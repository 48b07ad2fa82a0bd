/* The set-up and teardown of nvls, against the mock driver with its switch. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/driver/fixture.h"
#include "test/driver/switch.h"

#define MAX_STEPS 60

TestSuite(nvls_setup, .init = fixture_open, .timeout = 60);

static size_t gpu_bytes(void)
{
    size_t bytes;
    SUCCEEDS(chorale_comm_gpu_bytes(fixture.comms[0], &bytes));
    return bytes;
}

Test(nvls_setup, eight_gpus_share_one_object_and_release_it)
{
    unsetenv("CHORALE_SLOT_BYTES");
    fixture_join(MOCK_GPUS, "nvls");
    fixture_expect_transport("nvls");
    cr_assert_eq(switch_objects_created(), 1);
    cr_assert_eq(fixture_count_in_log("warning"), 0);
    fixture_destroy();
}

Test(nvls_setup, only_naming_it_costs_anything)
{
    fixture_join(2, "cuda_ipc");
    size_t usual_bytes = gpu_bytes();
    fixture_destroy();
    for (int i = 0; i < 2; i++) {
        fixture_join(2, i ? "^tcp" : NULL);
        fixture_expect_transport("cuda_ipc");
        cr_assert_eq(gpu_bytes(), usual_bytes);
        fixture_destroy();
    }
    cr_assert_eq(switch_objects_created(), 0);
    setenv("CHORALE_TRANSPORT", "cuda_ipc,nvls", 1);
    fixture_join(2, NULL);
    fixture_expect_transport("nvls");
    cr_assert_geq(gpu_bytes(), usual_bytes + SWITCH_MIN_BYTES);
    cr_assert_lt(gpu_bytes(), usual_bytes + SWITCH_BEST_BYTES);
    fixture_destroy();
}

/* Returns the function that failed, or NULL if the set-up has no step that late. */
static const char *fail_step(int rank, int step)
{
    char culprit[32];
    snprintf(culprit, sizeof culprit, "because of rank %d (", rank);
    switch_fail(rank, step);
    fixture_join(3, "nvls");
    const char *function = switch_take_failure();
    if (function)
        fixture_expect_fallback("cuda_ipc", culprit);
    else
        fixture_expect_transport("nvls");
    fixture_destroy();
    return function;
}

static void fail_each_step(int rank, const char *const *own_functions)
{
    static const char *const functions[] = {"cuDeviceGetAttribute",
                                            "cuMulticastGetGranularity",
                                            "cuMulticastAddDevice",
                                            "cuMemCreate",
                                            "cuMulticastBindMem",
                                            "cuMemAddressReserve",
                                            "cuMemMap",
                                            "cuMemSetAccess",
                                            "cuModuleLoadData",
                                            "cuModuleGetFunction",
                                            "cuLaunchKernelEx"};
    char failed[MAX_STEPS * 40] = "";
    const char *function;
    for (int step = 0, loads = 0; (function = fail_step(rank, step)); step++) {
        cr_assert_lt(step, MAX_STEPS);
        /* A context caches a loaded module, so later set-ups have fewer steps. Step back over the
         * loads, so that no step is missed. */
        bool is_load = strstr(function, "cuModule");
        step -= is_load ? 0 : loads;
        loads = is_load ? loads + 1 : 0;
        snprintf(failed + strlen(failed), sizeof failed - strlen(failed), "%s ", function);
    }
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        cr_assert(strstr(failed, functions[i]), "%s never failed", functions[i]);
    for (; *own_functions; own_functions++)
        cr_assert(strstr(failed, *own_functions), "%s never failed", *own_functions);
}

Test(nvls_setup, any_failure_on_the_creator_makes_all_fall_back)
{
    fail_each_step(0, (const char *[]){"cuMulticastCreate", "cuMemExportToShareableHandle", NULL});
}

Test(nvls_setup, any_failure_on_another_rank_makes_all_fall_back)
{
    fail_each_step(1, (const char *[]){"cuMemImportFromShareableHandle", NULL});
}

Test(nvls_setup, any_failure_on_the_last_rank_makes_all_fall_back)
{
    fail_each_step(2, (const char *[]){"cuMemImportFromShareableHandle", NULL});
}

static void expect_fallback(const char *transports, const char *transport, const char *words)
{
    fixture_join(2, transports);
    fixture_expect_fallback(transport, words);
    fixture_destroy();
}

Test(nvls_setup, a_wrong_answer_makes_all_fall_back)
{
    switch_loses_a_copy = true;
    expect_fallback("nvls", "cuda_ipc", "a wrong sum of float32");
}

Test(nvls_setup, kernels_for_older_gpus_are_never_chosen)
{
    switch_has_old_kernels = true;
    expect_fallback("nvls", "cuda_ipc", "CUDA_ARCHS");
}

Test(nvls_setup, ranks_that_share_a_gpu_fall_back)
{
    fixture.shares_a_gpu = true;
    expect_fallback("nvls", "cuda_ipc", "a GPU of its own");
}

Test(nvls_setup, ranks_on_a_network_fall_back)
{
    expect_fallback("tcp,nvls", "tcp", "linked by a network");
    fixture.ranks_per_node = 1;
    expect_fallback("nvls,tcp", "tcp", "several nodes");
}

Test(nvls_setup, an_abort_leaves_it_to_the_next_creation)
{
    fixture_join(3, "nvls");
    fixture_expect_transport("nvls");
    fixture_abort();
}

static atomic_int binders;

static void await_binders(int count)
{
    for (int waited_ms = 0; binders < count && waited_ms < 10000; waited_ms++)
        usleep(1000);
}

/* GPU 1 stalls until the test itself raises the count to 3. */
static void stall_gpu_1(int ordinal)
{
    binders++;
    if (ordinal == 1)
        await_binders(3);
}

Test(nvls_setup, an_abort_in_the_middle_fails_the_others_and_leaks_nothing)
{
    switch_before_bind = stall_gpu_1;
    fixture_begin_join(2, "nvls");
    await_binders(2);
    cr_assert_eq(binders, 2);
    SUCCEEDS(chorale_comm_revoke(fixture.comms[0]));
    binders++;
    cr_assert_neq(chorale_comm_sync(fixture.comms[1]), CHORALE_OK);
    cr_assert(strstr(chorale_last_error(), "rank 0"), "%s", chorale_last_error());
    fixture_abort();
}

/* Gives an object for two GPUs, of which only GPU 0 has been added, and memory on that. */
static void begin_by_hand(CUmemGenericAllocationHandle *object,
                          CUmemGenericAllocationHandle *memory)
{
    cuInit(0);
    cuCtxPushCurrent(mock_context(0));
    CUmemAllocationProp properties = {0};
    cr_assert_eq(cuMemCreate(memory, SWITCH_BEST_BYTES, &properties, 0), CUDA_SUCCESS);
    cr_assert_eq(cuMulticastCreate(object, &(CUmulticastObjectProp){2, SWITCH_BEST_BYTES, 0, 0}),
                 CUDA_SUCCESS);
    cr_assert_eq(cuMulticastAddDevice(*object, 0), CUDA_SUCCESS);
}

Test(nvls_setup, the_switch_notices_broken_rules)
{
    const size_t min_bytes = SWITCH_MIN_BYTES;
    CUmemGenericAllocationHandle object, memory;
    begin_by_hand(&object, &memory);
    cr_assert_neq(cuMulticastBindMem(object, 0, memory, 0, min_bytes, 0), CUDA_SUCCESS);
    cr_assert(strstr(mock_first_error(), "would block"));
    cr_assert_neq(cuMemMap(min_bytes, min_bytes, 0, object, 0), CUDA_SUCCESS);
    cr_assert_neq(cuMulticastAddDevice(object, 0), CUDA_SUCCESS);
    cr_assert_eq(cuMulticastAddDevice(object, 1), CUDA_SUCCESS);
    cr_assert_neq(cuMulticastBindMem(object, 0, memory, 0, min_bytes / 2, 0), CUDA_SUCCESS);
    cr_assert_neq(cuMulticastBindMem(object, min_bytes, memory, 0, SWITCH_BEST_BYTES, 0),
                  CUDA_SUCCESS);
    cr_assert_eq(cuMulticastBindMem(object, 0, memory, 0, 2 * min_bytes, 0), CUDA_SUCCESS);
    cr_assert_neq(cuMulticastUnbind(object, 0, 0, min_bytes), CUDA_SUCCESS);
    cr_assert_neq(cuMemMap(min_bytes / 2, min_bytes, 0, object, 0), CUDA_SUCCESS);
}
