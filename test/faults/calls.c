#include "test/faults/calls.h"

#include <string.h>

#include "test/faults/rank.h"

#define GUARD_COUNT 16
#define BUFFER_BYTES ((MOST_COUNT + GUARD_COUNT) * sizeof(uint32_t))
#define POISON 0xa5a5a5a5u

static uint32_t *send, *recv;
static uint32_t on_host[MOST_COUNT + GUARD_COUNT];

struct shape {
    int rank, size;
    size_t part, send_count, recv_count;
};

static uint32_t *allocate(void)
{
    if (!trial.layout->zero_copy)
        return self.device->allocate(BUFFER_BYTES);
    void *memory;
    EXPECT_OK(
        chorale_mem_alloc(self.device->memory_kind, self.device->ordinal, BUFFER_BYTES, &memory));
    return memory;
}

static void release(uint32_t *buffer)
{
    if (trial.layout->zero_copy)
        EXPECT_OK(chorale_mem_free(buffer));
    else if (buffer)
        self.device->release(buffer, BUFFER_BYTES);
}

void calls_open(void)
{
    send = allocate();
    recv = allocate();
}

void calls_close(void)
{
    release(send);
    release(recv);
}

static struct shape shape_of(const chorale_comm *comm, struct call call)
{
    struct shape shape = {.part = call.count, .send_count = call.count, .recv_count = call.count};
    EXPECT_OK(chorale_comm_rank(comm, &shape.rank));
    EXPECT_OK(chorale_comm_size(comm, &shape.size));
    if (call.kind == ALLGATHER || call.kind == REDUCE_SCATTER || call.kind == ALLTOALL) {
        shape.part = max_u64(call.count / shape.size, 1);
        shape.send_count = shape.part * (call.kind == ALLGATHER ? 1 : shape.size);
        shape.recv_count = shape.part * (call.kind == REDUCE_SCATTER ? 1 : shape.size);
    }
    return shape;
}

static uint32_t input(struct call call, size_t rank, size_t index)
{
    uint32_t mixed = ((uint32_t)index + call.salt * 7919u + 1) * 2654435761u;
    return (mixed ^ mixed >> 15) * (2 * (uint32_t)rank + 1) + (uint32_t)rank;
}

static uint32_t sum(struct call call, int size, size_t index)
{
    uint32_t total = 0;
    for (int rank = 0; rank < size; rank++)
        total += input(call, rank, index);
    return total;
}

static uint32_t output(struct call call, struct shape shape, size_t index)
{
    switch (call.kind) {
    case ALLREDUCE:
        return sum(call, shape.size, index);
    case REDUCE_SCATTER:
        return sum(call, shape.size, shape.rank * shape.part + index);
    case BROADCAST:
        return input(call, call.root, index);
    case RING:
        return input(call, (shape.rank ? shape.rank : shape.size) - 1, index);
    case ALLGATHER:
        return input(call, index / shape.part, index % shape.part);
    default:
        return input(call, index / shape.part, shape.rank * shape.part + index % shape.part);
    }
}

void call_load(chorale_comm *comm, struct call call)
{
    struct shape shape = shape_of(comm, call);
    for (size_t i = 0; i < shape.send_count; i++)
        on_host[i] = input(call, shape.rank, i);
    self.device->copy_now(send, on_host, shape.send_count * sizeof *send);
    size_t guarded_bytes = (shape.recv_count + GUARD_COUNT) * sizeof *recv;
    memset(on_host, (uint8_t)POISON, guarded_bytes);
    self.device->copy_now(recv, on_host, guarded_bytes);
}

void call_check(chorale_comm *comm, struct call call)
{
    struct shape shape = shape_of(comm, call);
    self.device->copy_now(on_host, recv, (shape.recv_count + GUARD_COUNT) * sizeof *recv);
    for (size_t i = 0; i < shape.recv_count + GUARD_COUNT; i++) {
        uint32_t wanted = i < shape.recv_count ? output(call, shape, i) : POISON;
        if (on_host[i] != wanted)
            die("a call of kind %d succeeded, but element %zu of %zu is %#x and not %#x", call.kind,
                i, shape.recv_count, on_host[i], wanted);
    }
}

void calls_mark(void)
{
    memset(on_host, (uint8_t)POISON, BUFFER_BYTES);
    self.device->copy_now(send, on_host, BUFFER_BYTES);
    self.device->copy_now(recv, on_host, BUFFER_BYTES);
}

void calls_expect_mark(void)
{
    for (int is_output = 0; is_output < 2; is_output++) {
        self.device->copy_now(on_host, is_output ? recv : send, BUFFER_BYTES);
        for (size_t i = 0; i < LENGTH(on_host); i++)
            if (on_host[i] != POISON)
                die("element %zu of a buffer changed after the caller had it back", i);
    }
}

static chorale_status launch_ring(chorale_comm *comm, struct shape shape, chorale_stream stream)
{
    int next = (shape.rank + 1) % shape.size, previous = (shape.rank + shape.size - 1) % shape.size;
    EXPECT_OK(chorale_group_begin());
    chorale_status status = chorale_send(send, shape.part, CHORALE_UINT32, next, comm, stream);
    if (status == CHORALE_OK)
        status = chorale_recv(recv, shape.part, CHORALE_UINT32, previous, comm, stream);
    chorale_status ended = chorale_group_end();
    return status == CHORALE_OK ? ended : status;
}

chorale_status call_launch(chorale_comm *comm, struct call call)
{
    const chorale_type type = CHORALE_UINT32;
    struct shape shape = shape_of(comm, call);
    chorale_stream stream = self.device->streams[call.stream];
    switch (call.kind) {
    case ALLREDUCE:
        return chorale_allreduce(send, recv, shape.part, type, CHORALE_SUM, comm, stream);
    case REDUCE_SCATTER:
        return chorale_reduce_scatter(send, recv, shape.part, type, CHORALE_SUM, comm, stream);
    case BROADCAST:
        return chorale_broadcast(send, recv, shape.part, type, call.root, comm, stream);
    case RING:
        return launch_ring(comm, shape, stream);
    case ALLGATHER:
        return chorale_allgather(send, recv, shape.part, type, comm, stream);
    default:
        return chorale_alltoall(send, recv, shape.part, type, comm, stream);
    }
}

chorale_status call_make(chorale_comm *comm, struct call call)
{
    chorale_status status = call_launch(comm, call);
    return status == CHORALE_OK && trial.gpu ? chorale_comm_sync(comm) : status;
}

chorale_status call_run(chorale_comm *comm, struct call call)
{
    call_load(comm, call);
    chorale_status status = call_make(comm, call);
    if (status == CHORALE_OK)
        call_check(comm, call);
    return status;
}

chorale_status call_until_failure(chorale_comm *comm, struct call call)
{
    EXPECT_OK(call_run(comm, call));
    rank_cue();
    chorale_status status;
    /* A victim neither loads nor checks, so that the fault finds it inside a call. */
    do
        status = rank_is_victim() ? call_make(comm, call) : call_run(comm, call);
    while (status == CHORALE_OK);
    return status;
}

void expect_working(chorale_comm *comm)
{
    for (enum call_kind kind = 0; kind < CALL_KINDS; kind++) {
        struct call call = {.kind = kind, .count = kind % 2 ? 1001 : 200001, .salt = kind + 1};
        EXPECT_OK(call_run(comm, call));
    }
}
