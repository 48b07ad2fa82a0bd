/* Most calls have datatypes without gaps, and their buffers can go to Chorale as they are.
 * This makes the call that serve() would, in a third of the time. Each MPI function has its own
 * copy, in which the collective is a constant. Ranks need not agree on whether they take it. */
#ifndef COLLECTIVES_FRONTENDS_PMPI_SHORTCUT_H
#define COLLECTIVES_FRONTENDS_PMPI_SHORTCUT_H

#include "collectives/frontends/pmpi/comms.h"
#include "collectives/frontends/pmpi/gpu_ranks.h"
#include "collectives/frontends/pmpi/native_call.h"
#include "collectives/frontends/pmpi/requests.h"
#include "collectives/frontends/pmpi/usage.h"

/* The most ranks whose counts and offsets it lists on the stack. */
#define SHORTCUT_RANKS 64

struct shortcut_lists {
    size_t counts[SHORTCUT_RANKS], offsets[SHORTCUT_RANKS];
};

struct shortcut_bytes {
    size_t own, all; /* of this rank's part, and of the buffer */
};

/* Returns false unless the buffer is plain. `type` is what datatype_predefined() gave for it. */
ALWAYS_INLINE bool shortcut_read(const struct mpi_buffer *buffer, const struct datatype *type,
                                 enum shape shape, bool has_pairs, const struct comm *comm,
                                 struct shortcut_lists *lists, struct native_buffer *native,
                                 struct shortcut_bytes *bytes)
{
    *native = (struct native_buffer){(char *)buffer->base, lists->counts, lists->offsets};
    if (shape == UNUSED)
        return true;
    struct datatype derived;
    if (!type->size && datatype_read(buffer->type, &derived))
        type = &derived;
    if (!(type->is_dense || has_pairs) || buffer->base == MPI_IN_PLACE || buffer->count < 0)
        return false;
    bytes->own = (size_t)buffer->count * (has_pairs ? (size_t)type->extent : type->size);
    bytes->all = bytes->own * (shape == EVEN_PARTS ? (size_t)comm->size : 1);
    if (shape != LISTED_PARTS)
        return true;
    const int *counts = buffer->counts, *displacements = buffer->displacements;
    if (!counts || !displacements || comm->size > SHORTCUT_RANKS)
        return false;
    int signs = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        signs |= counts[rank] | displacements[rank];
        bytes->all += lists->counts[rank] = (size_t)counts[rank] * type->size;
        lists->offsets[rank] = (size_t)displacements[rank] * type->size;
    }
    bytes->own = (size_t)counts[comm->rank] * type->size;
    return signs >= 0;
}

ALWAYS_INLINE bool shortcut_read_reduction(const struct mpi_call *call, const struct datatype *type,
                                           struct native_call *native)
{
    chorale_op op; /* apart, so that *native stays in registers */
    if (!type->family || datatype_find_combiner(type, call->op, &op) != BY_CHORALE)
        return false;
    native->op = op;
    native->type = type->native;
    native->count = (size_t)call->recv.count;
    const size_t alignment = type->size < sizeof(double) ? type->size : sizeof(double);
    return !(((uintptr_t)native->send.data | (uintptr_t)native->recv.data) & (alignment - 1));
}

/* Returns whether it has made the call, and then sets *result. */
ALWAYS_INLINE bool shortcut_serve(struct mpi_call call, int *result)
{
    const struct collective_traits *traits = &collective_traits[call.collective];
    const bool is_listed = traits->send == LISTED_PARTS || traits->recv == LISTED_PARTS;
    if ((call.is_nonblocking && !call.request) || (is_listed && call.has_large_counts) ||
        call.collective == ALLTOALLW || call.collective == REDUCE_SCATTER || !process.is_open ||
        call.comm == MPI_COMM_NULL || !call.comm)
        return false;
    struct comm *comm = comm_find(call.comm);
    if (!comm || call.root < 0 || call.root >= comm->size)
        return false;
    const bool is_local = call_is_local(&call, comm->size);
    if (is_local ? comm->phase == COMM_PASSED : comm->phase != COMM_READY)
        return false;
    const enum shape send = traits->root_sends && comm->rank != call.root ? UNUSED : traits->send;
    const enum shape recv =
        traits->root_receives && comm->rank != call.root ? UNUSED : traits->recv;
    if (call.collective >= REDUCE && recv && call.send.base == MPI_IN_PLACE)
        call.send.base = call.recv.base;

    struct native_call native = {call.collective, CHORALE_UINT8, .root = call.root};
    struct shortcut_lists lists[2];
    struct shortcut_bytes sent = {0}, received = {0};
    const struct datatype *type = datatype_predefined(call.recv.type);
    const struct datatype *send_type =
        call.send.type == call.recv.type ? type : datatype_predefined(call.send.type);
    /* CPU ranks leave the padding of pairs such as MPI_DOUBLE_INT as it is. */
    const bool has_pairs =
        !is_local && call.collective >= REDUCE && !type->is_dense && type->family;
    if (call.collective == BCAST) { /* its one buffer is read once */
        if (!shortcut_read(&call.recv, type, ONE_PART, false, comm, lists, &native.recv, &received))
            return false;
        native.send = native.recv;
        sent = received;
    } else if (!shortcut_read(&call.send, send_type, send, has_pairs, comm, &lists[0], &native.send,
                              &sent) ||
               !shortcut_read(&call.recv, type, recv, has_pairs, comm, &lists[1], &native.recv,
                              &received) ||
               (send && recv && sent.own != received.own))
        return false;
    native.count = send ? sent.own : received.own;
    const size_t bytes = sent.all > received.all ? sent.all : received.all;
    if (call.collective >= REDUCE && !shortcut_read_reduction(&call, type, &native))
        return false;
    const size_t shared_bytes = gpu_ranks_shared_bytes(call.collective, (size_t)comm->size,
                                                       send ? sent.own : received.own, bytes);
    const uint64_t start_ns = usage_start();
    chorale_status status = CHORALE_OK;
    if (call.is_nonblocking) {
        /* The request is made afterwards, while the data travels. */
        chorale_group_begin();
        status = native_call_issue(&native, comm->peers->host, NULL);
        status =
            request_open_posted(call.collective, comm_end_group(comm, status), comm, call.request);
    } else if (is_local || has_pairs || gpu_ranks_skip_vote(comm->peers, shared_bytes)) {
        status = native_call_issue(&native, is_local ? NULL : comm->peers->host, NULL);
    } else {
        return false;
    }
    if (start_ns)
        usage_add_call(&(struct mpi_call){call.collective, .is_nonblocking = call.is_nonblocking,
                                          .bytes = bytes, .start_ns = start_ns});
    const char *name = traits->names[call.is_nonblocking];
    *result = status == CHORALE_OK ? MPI_SUCCESS
                                   : process_raise(call.comm, comm_fail(comm, name, status));
    return true;
}

#endif
