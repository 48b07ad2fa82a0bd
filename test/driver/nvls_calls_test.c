/* Calls over multicast, with the source of its kernel run on the host. */
#include <chorale_channel.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "test/driver/nvls_calls.h"
#include "test/driver/switch.h"

TestSuite(nvls_plain, .init = fixture_open, .timeout = 60);
TestSuite(nvls_registered, .init = fixture_open, .timeout = 60);
TestSuite(nvls_bindings, .init = fixture_open, .timeout = 60); /* not in the looped build */

static void begin(int size, void (*allocate)(void))
{
    setenv("CHORALE_DIRECT_BYTES", "1", 1);
    fixture_join(size, "nvls");
    fixture_expect_transport("nvls");
    allocate();
}

static void end(void)
{
    buffers_free();
    fixture_destroy();
}

static void expect_zero_copies(size_t wanted)
{
    for (int rank = 0; rank < fixture.size; rank++) {
        size_t count;
        SUCCEEDS(chorale_comm_zero_copy_count(fixture.comms[rank], &count));
        cr_assert_eq(count, wanted, "rank %d has skipped staging %zu times", rank, count);
    }
}

/* Type, placement and alignment change from call to call. */
static void run_all_shapes(const size_t *message_bytes, int sizes)
{
    static const chorale_type types[] = {CHORALE_FLOAT32, CHORALE_BFLOAT16, CHORALE_FLOAT16,
                                         CHORALE_UINT8};
    for (int i = 0; i < SHAPES * sizes; i++) {
        enum shape shape = i % SHAPES;
        int pick = i / SHAPES + (int)shape;
        chorale_type type = types[shape <= SUM_FOR_EACH ? pick % 3 : (pick + 1) % 4];
        size_t parts = shape == SUM_FOR_EACH || shape == COPY_FROM_EACH ? (size_t)fixture.size : 1;
        size_t count = message_bytes[i / SHAPES] / parts / chorale_type_bytes(type);
        call_case_run((struct call_case){shape, type, count ? count : 1, pick % 2, pick % 4 >= 2});
    }
}

Test(nvls_plain, calls_are_exact_in_one_slice_and_in_many)
{
    setenv("CHORALE_SLOT_BYTES", "1k", 1);
    begin(3, buffers_allocate_plain);
    run_all_shapes((size_t[]){1, 1001, 24576, 30011, 49152}, 5);
    expect_zero_copies(0);
    end();
}

Test(nvls_plain, calls_are_exact_in_slices_wider_than_a_block)
{
    setenv("CHORALE_SLOT_BYTES", "48k", 1);
    setenv("CHORALE_MAX_BLOCKS", "1", 1);
    begin(2, buffers_allocate_plain);
    run_all_shapes((size_t[]){200000, 210002}, 2);
    end();
}

Test(nvls_plain, calls_are_exact_on_eight_ranks)
{
    setenv("CHORALE_SLOT_BYTES", "1k", 1);
    begin(MOCK_GPUS, buffers_allocate_plain);
    run_all_shapes((size_t[]){40004}, 1);
    end();
}

Test(nvls_plain, other_calls_take_the_ordinary_path)
{
    unsetenv("CHORALE_PACKET_BYTES");
    begin(2, buffers_allocate_plain);
    const size_t count = 500000;
    char *in = buffers[0], *out = in + BUFFER_BYTES / 2;
    chorale_comm *comm = fixture.comms[0];
    SUCCEEDS(chorale_allreduce(in, out, 100, CHORALE_FLOAT32, CHORALE_SUM, comm, NULL));
    SUCCEEDS(chorale_allreduce(in, out, 2 * count, CHORALE_INT32, CHORALE_SUM, comm, NULL));
    SUCCEEDS(chorale_allreduce(in, out, 2 * count, CHORALE_FLOAT32, CHORALE_AVG, comm, NULL));
    SUCCEEDS(chorale_reduce_scatter(in, out, count, CHORALE_FLOAT32, CHORALE_MAX, comm, NULL));
    SUCCEEDS(chorale_reduce(in, out, 2 * count, CHORALE_FLOAT32, CHORALE_SUM, 0, comm, NULL));
    SUCCEEDS(chorale_gather(in, out, count, CHORALE_FLOAT32, 0, comm, NULL));
    SUCCEEDS(chorale_scatter(in, out, count, CHORALE_FLOAT32, 0, comm, NULL));
    SUCCEEDS(chorale_alltoall(in, out, count, CHORALE_FLOAT32, comm, NULL));
    cr_assert_eq(switch_launches(0), 0);
    cr_assert_eq(mock_launches(0), 8);
    end();
}

static void replay(struct call_case call)
{
    call_case_load(call);
    for (int rank = 0; rank < fixture.size; rank++)
        switch_replay(rank);
    call_case_check(call);
}

Test(nvls_plain, the_same_arguments_run_again)
{
    const struct call_case call = {SUM_FOR_EACH, CHORALE_FLOAT32, .count = 5000};
    begin(2, buffers_allocate_plain);
    call_case_run(call);
    replay(call);
    replay(call);
    end();
}

/* It hangs unless revoking ends the kernels. */
static void abort_and_expect_untouched(void)
{
    for (int rank = 0; rank < fixture.size; rank++) {
        CUcontext popped;
        SUCCEEDS(chorale_comm_revoke(fixture.comms[rank]));
        cuCtxPushCurrent(mock_context(rank));
        cuCtxSynchronize();
        cuCtxPopCurrent(&popped);
    }
    call_case_expect_untouched();
    buffers_free();
    fixture_abort();
}

static void expect_mismatch(void (*allocate)(void))
{
    struct call_case call = {SUM_FOR_ALL, CHORALE_FLOAT32, .count = 4000};
    begin(3, allocate);
    call_case_load(call);
    for (int rank = 0; rank < fixture.size; rank++) {
        call.count += rank == 2 ? 4 : 0;
        SUCCEEDS(call_case_enqueue(call, rank));
    }
    cr_assert_eq(chorale_comm_sync(fixture.comms[2]), CHORALE_ERR_MISMATCH);
    cr_assert(strstr(chorale_last_error(), "4004") && strstr(chorale_last_error(), "4000"));
    abort_and_expect_untouched();
}

Test(nvls_plain, a_mismatch_is_named_and_writes_nothing)
{
    expect_mismatch(buffers_allocate_plain);
}

Test(nvls_plain, an_absent_rank_is_named_and_an_abort_ends_the_queued_calls)
{
    const struct call_case call = {COPY_FROM_ROOT, CHORALE_UINT8, .count = 9000};
    setenv("CHORALE_TIMEOUT", "1", 1);
    begin(2, buffers_allocate_plain);
    setenv("CHORALE_TIMEOUT", "20", 1);
    call_case_load(call);
    SUCCEEDS(call_case_enqueue(call, 0));
    SUCCEEDS(call_case_enqueue(call, 0));
    cr_assert_eq(chorale_comm_sync(fixture.comms[0]), CHORALE_ERR_TIMEOUT);
    cr_assert(strstr(chorale_last_error(), "for rank 1") &&
              strstr(chorale_last_error(), "broadcast"));
    abort_and_expect_untouched();
}

Test(nvls_registered, whole_vectors_skip_staging_and_others_do_not)
{
    begin(3, buffers_allocate_shareable);
    for (int i = 0; i < 2 * SHAPES; i++)
        call_case_run((struct call_case){i % SHAPES, CHORALE_BFLOAT16, 12008, i / SHAPES, false});
    expect_zero_copies(2 * (size_t)SHAPES);
    for (int i = 0; i < SHAPES; i++)
        call_case_run((struct call_case){i, CHORALE_FLOAT32, .count = 3001});
    expect_zero_copies(2 * (size_t)SHAPES);
    end();
}

/* Only the last rank's buffers are aligned, so only it offers. */
Test(nvls_registered, an_offer_from_some_ranks_is_staged)
{
    begin(4, buffers_allocate_shareable);
    for (int i = 0; i < SHAPES; i++)
        call_case_run((struct call_case){i, CHORALE_FLOAT32, 3000, i % 2, true});
    expect_zero_copies(0);
    end();
}

static chorale_registration *register_part(int rank, size_t offset, size_t bytes)
{
    chorale_registration *registration;
    SUCCEEDS(
        chorale_mem_register(buffers[rank] + offset, bytes, fixture.comms[rank], &registration));
    SUCCEEDS(chorale_registration_wait(registration));
    return registration;
}

Test(nvls_bindings, different_offsets_are_staged_until_a_gap_is_used_again)
{
    const struct call_case call = {SUM_FOR_ALL, CHORALE_FLOAT32, 4000, true, false};
    begin(2, buffers_allocate_shareable);
    chorale_registration *extra = register_part(1, SWITCH_MIN_BYTES, 1);
    register_part(0, 0, SWITCH_MIN_BYTES);
    chorale_registration *shifted = register_part(1, 0, SWITCH_MIN_BYTES);
    call_case_run(call);
    expect_zero_copies(0);
    SUCCEEDS(chorale_mem_deregister(extra));
    register_part(1, 0, SWITCH_MIN_BYTES);
    SUCCEEDS(chorale_mem_deregister(shifted));
    call_case_run(call);
    expect_zero_copies(1);
    end();
}

static void *find_pointer(void *argument)
{
    int rank = (int)(intptr_t)argument & 1;
    void *all = &all;
    chorale_multicast_pointer(buffers[rank] + (intptr_t)argument / 2, 64, fixture.comms[rank],
                              &all);
    return all;
}

/* Rank 0 asks for the range at offset 256. Returns whether the ranks get a pointer. */
static bool share_a_pointer(intptr_t second_offset)
{
    pthread_t thread;
    void *theirs;
    // NOLINTBEGIN(performance-no-int-to-ptr)
    cr_assert_eq(pthread_create(&thread, NULL, find_pointer, (void *)(2 * second_offset + 1)), 0);
    char *all = find_pointer((void *)512);
    // NOLINTEND(performance-no-int-to-ptr)
    pthread_join(thread, &theirs);
    cr_assert_eq(!all, !theirs);
    for (uint32_t rank = 0; all && rank < 2; rank++) {
        buffers[rank][256] = (char)(100 + rank);
        cr_assert_eq(*switch_find_copy(all, 0) == buffers[rank][256],
                     *switch_find_copy(all, 1) != buffers[rank][256]);
    }
    return all;
}

Test(nvls_registered, a_multicast_pointer_reaches_all_copies_or_is_null_on_all_ranks)
{
    begin(2, buffers_allocate_shareable);
    cr_assert(share_a_pointer(256));
    cr_assert_not(share_a_pointer(512));
    end();
    begin(2, buffers_allocate_plain);
    cr_assert_not(share_a_pointer(256));
    end();
}

Test(nvls_registered, a_replay_that_outlives_its_registration_is_staged)
{
    const struct call_case call = {SUM_FOR_ALL, CHORALE_FLOAT16, .count = 8000};
    begin(2, buffers_allocate_shareable);
    chorale_registration *registration = register_part(0, 0, BUFFER_BYTES);
    call_case_run(call);
    replay(call);
    expect_zero_copies(2);
    SUCCEEDS(chorale_mem_deregister(registration));
    replay(call);
    expect_zero_copies(2);
    end();
}

Test(nvls_bindings, memory_beyond_it_is_staged_and_the_log_says_why)
{
    void *large;
    chorale_registration *registration;
    setenv("CHORALE_NVLS_BYTES", "1", 1);
    setenv("CHORALE_LOG", "info", 1);
    begin(2, buffers_allocate_shareable);
    size_t bytes = SWITCH_BEST_BYTES - 2 * SWITCH_MIN_BYTES;
    SUCCEEDS(chorale_mem_alloc(CHORALE_MEM_DEVICE, 0, bytes, &large));
    SUCCEEDS(chorale_mem_register(large, bytes, fixture.comms[0], &registration));
    call_case_run((struct call_case){COPY_FROM_EACH, CHORALE_FLOAT32, .count = 4000});
    expect_zero_copies(0);
    cr_assert_eq(fixture_count_in_log("CHORALE_NVLS_BYTES leaves no room"), 1);
    SUCCEEDS(chorale_mem_free(large));
    end();
}

Test(nvls_bindings, memory_that_cannot_be_bound_is_staged_and_the_log_says_why)
{
    chorale_registration *registration;
    setenv("CHORALE_LOG", "info", 1);
    begin(2, buffers_allocate_plain);
    for (int rank = 0; rank < fixture.size; rank++)
        SUCCEEDS(
            chorale_mem_register(buffers[rank], BUFFER_BYTES, fixture.comms[rank], &registration));
    call_case_run((struct call_case){SUM_FOR_ALL, CHORALE_FLOAT32, .count = 4000});
    expect_zero_copies(0);
    cr_assert_eq(fixture_count_in_log("must come from chorale_mem_alloc or cuMemCreate"),
                 fixture.size);
    end();
}

Test(nvls_registered, a_mismatch_is_named_and_writes_nothing)
{
    expect_mismatch(buffers_allocate_shareable);
}
