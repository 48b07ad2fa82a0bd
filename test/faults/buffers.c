#include "test/faults/buffers.h"

#include <string.h>

#include "test/faults/scenario.h"
#include "test/harness/data.h"

#define GUARD_BYTES 64
#define BUFFER_BYTES ((MAX_COUNT + MAX_TRIAL_RANKS) * sizeof(uint32_t) + GUARD_BYTES)
#define MARK 0xa5 /* also fills the guard after the output */

const enum call_kind tested_kinds[TESTED_KINDS] = {ALLREDUCE, BROADCAST,      RING,
                                                   ALLGATHER, REDUCE_SCATTER, ALLTOALL};

static void *input, *output; /* on the device */
static _Alignas(uint32_t) unsigned char host[BUFFER_BYTES], wanted[BUFFER_BYTES];

static void *allocate(void)
{
    if (!scenario.layout->zero_copy)
        return self.device->allocate(BUFFER_BYTES);
    void *memory;
    EXPECT_OK(
        chorale_mem_alloc(self.device->memory_kind, self.device->ordinal, BUFFER_BYTES, &memory));
    return memory;
}

static void release(void *buffer)
{
    if (scenario.layout->zero_copy)
        EXPECT_OK(chorale_mem_free(buffer));
    else if (buffer)
        self.device->release(buffer, BUFFER_BYTES);
}

void buffers_open(void)
{
    input = allocate();
    output = allocate();
}

void buffers_close(void)
{
    release(input);
    release(output);
}

static bool is_marked(const unsigned char *data, size_t bytes)
{
    return *data == MARK && memcmp(data, data + 1, bytes - 1) == 0;
}

void buffers_mark(void)
{
    memset(host, MARK, BUFFER_BYTES);
    self.device->copy_now(input, host, BUFFER_BYTES);
    self.device->copy_now(output, host, BUFFER_BYTES);
}

void buffers_expect_mark(void)
{
    for (int is_output = 0; is_output < 2; is_output++) {
        self.device->copy_now(host, is_output ? output : input, BUFFER_BYTES);
        expect(is_marked(host, BUFFER_BYTES), "the %s changed after the caller had it back",
               is_output ? "output" : "input");
    }
}

/* Gives the call its type and the count of one part, and returns this rank as its caller. */
static struct caller complete_call(chorale_comm *comm, struct call *call)
{
    struct caller caller = {.device = self.device, .comm = comm};
    EXPECT_OK(chorale_comm_rank(comm, &caller.rank));
    EXPECT_OK(chorale_comm_size(comm, &caller.size));
    call->type = CHORALE_UINT32;
    *call = call_divided(*call, caller.size);
    return caller;
}

void load_call(chorale_comm *comm, struct call call)
{
    struct caller caller = complete_call(comm, &call);
    struct extent extent = call_extent(&call, &caller);
    call_write_input(&call, &caller, host);
    self.device->copy_now(input, host, extent.input_bytes);
    call_write_output(&call, &caller, NULL, host);
    call_poison(&call, &caller, host);
    memset(host + extent.output_bytes, MARK, GUARD_BYTES);
    self.device->copy_now(output, host, extent.output_bytes + GUARD_BYTES);
}

chorale_status launch_call(chorale_comm *comm, struct call call)
{
    struct caller caller = complete_call(comm, &call);
    return call_launch(&call, &caller, input, output);
}

void check_call(chorale_comm *comm, struct call call)
{
    static int checked_calls;
    struct caller caller = complete_call(comm, &call);
    size_t bytes = call_extent(&call, &caller).output_bytes;
    self.device->copy_now(host, output, bytes + GUARD_BYTES);
    call_write_output(&call, &caller, NULL, wanted);
    call_expect_output(&call, host, wanted, bytes, checked_calls++);
    expect(is_marked(host + bytes, GUARD_BYTES), "%s wrote past its output", call_describe(&call));
}

chorale_status make_call(chorale_comm *comm, struct call call)
{
    chorale_status status = launch_call(comm, call);
    return status == CHORALE_OK && scenario.gpu ? chorale_comm_sync(comm) : status;
}

chorale_status run_call(chorale_comm *comm, struct call call)
{
    load_call(comm, call);
    chorale_status status = make_call(comm, call);
    if (status == CHORALE_OK)
        check_call(comm, call);
    return status;
}

chorale_status call_until_failure(chorale_comm *comm, struct call call)
{
    EXPECT_OK(run_call(comm, call));
    rank_notify();
    chorale_status status;
    /* A victim neither loads nor checks, so that the fault finds it inside a call. */
    do
        status = rank_is_victim() ? make_call(comm, call) : run_call(comm, call);
    while (status == CHORALE_OK);
    return status;
}

void expect_working(chorale_comm *comm)
{
    for (int i = 0; i < TESTED_KINDS; i++) {
        struct call call = {.kind = tested_kinds[i], .count = i % 2 ? 1001 : 200001, .seed = i + 1};
        EXPECT_OK(run_call(comm, call));
    }
}
