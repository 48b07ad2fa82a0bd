#include "collectives/frontends/pmpi/operation.h"

#include <stdlib.h>

#include "collectives/frontends/pmpi/native_call.h"
#include "collectives/frontends/pmpi/process.h"

static void *allocate(struct operation *operation, size_t bytes)
{
    const size_t start = operation->used_bytes, alignment = _Alignof(max_align_t);
    if (bytes > sizeof operation->memory - start)
        return operation->blocks[operation->block_count++] = malloc(bytes);
    operation->used_bytes += (bytes + alignment - 1) / alignment * alignment;
    return operation->memory + start;
}

static chorale_status fail_for_memory(void)
{
    return chorale_error_set(CHORALE_ERR_SYSTEM, "no memory for a copy of a buffer");
}

/* Moves on from the part of the rank before, and starts from one with no elements at the base. */
static void next_part(const struct mpi_call *call, const struct mpi_buffer *buffer, int rank,
                      struct elements *part)
{
    MPI_Aint at = buffer->displacements ? call_displacement_at(call, buffer->displacements, rank)
                                        : (MPI_Aint)part->count;
    part->count = (size_t)call_count_at(call, buffer->counts, rank);
    if (buffer->types && part->count && buffer->types[rank] != part->type.handle)
        datatype_read(buffer->types[rank], &part->type);
    part->base = (buffer->displacements ? (char *)buffer->base : part->base) +
                 at * (buffer->types ? 1 : part->type.extent);
}

static size_t packed_size_in(const struct operation *operation, const struct side *side,
                             const struct elements *part)
{
    return operation->collective == ALLTOALLW ? part->type.size : side->packed_size;
}

/* Displacements may be negative, so the offsets are from the lowest part. */
static chorale_status list_parts(const struct mpi_call *call, const struct mpi_buffer *buffer,
                                 struct operation *operation, struct side *side)
{
    const size_t size = (size_t)operation->size;
    if (!(side->counts = allocate(operation, 2 * size * sizeof *side->counts)))
        return fail_for_memory();
    struct elements part = {(char *)buffer->base, 0, side->type};
    size_t *offsets = side->counts + size;
    char *lowest = NULL;
    for (size_t rank = 0; rank < size; rank++) {
        next_part(call, buffer, (int)rank, &part);
        side->counts[rank] =
            part.count * packed_size_in(operation, side, &part) >> operation->type_shift;
        offsets[rank] = (uintptr_t)part.base;
        if (side->counts[rank] && (!lowest || part.base < lowest))
            lowest = part.base;
        if (side->copied_count)
            side->copied[rank] = part;
    }
    for (size_t rank = 0; rank < size; rank++)
        offsets[rank] = side->counts[rank] ? offsets[rank] - (uintptr_t)lowest : 0;
    if (!side->copied_count && buffer->displacements) {
        side->data = lowest;
        side->offsets = offsets;
    }
    return CHORALE_OK;
}

static chorale_status copy_parts(const struct operation *operation, const struct side *side,
                                 enum direction direction)
{
    chorale_status status = CHORALE_OK;
    char *packed = side->data;
    for (size_t i = 0; i < side->copied_count && status == CHORALE_OK; i++) {
        size_t packed_size = packed_size_in(operation, side, &side->copied[i]);
        status = packing_copy(&side->copied[i], packed_size, packed, direction);
        packed += side->copied[i].count * packed_size;
    }
    return status;
}

static chorale_status prepare_side(const struct mpi_call *call, const struct mpi_buffer *buffer,
                                   bool needs_copy, struct operation *operation, struct side *side)
{
    side->data = (char *)buffer->base;
    if (needs_copy) {
        const size_t count = side->shape == LISTED_PARTS ? (size_t)operation->size : 1;
        side->data = allocate(operation, side->bytes);
        if (!side->data || !(side->copied = allocate(operation, count * sizeof *side->copied)))
            return fail_for_memory();
        side->copied_count = count;
        const size_t parts = side->shape == EVEN_PARTS ? (size_t)operation->size : 1;
        *side->copied =
            (struct elements){(char *)buffer->base, (size_t)buffer->count * parts, side->type};
    }
    return side->shape == LISTED_PARTS ? list_parts(call, buffer, operation, side) : CHORALE_OK;
}

static bool is_misaligned(const struct operation *operation, const void *base)
{
    unsigned halves = operation->type >= CHORALE_COMPLEX64; /* complex types and pairs */
    return (uintptr_t)base & ((1u << (operation->type_shift - halves)) - 1);
}

/* A pair's padding may be read, but not written, as a copy among one rank would. */
static bool needs_copy(const struct operation *operation, const struct side *side, const void *base,
                       enum direction direction)
{
    bool is_padded = side->packed_size != side->type.size;
    return side->bytes &&
           ((is_padded ? direction == UNPACK : !side->is_dense) || is_misaligned(operation, base));
}

/* The program may free a datatype while its request is open. A duplicate would run the callbacks of
 * its attributes, so this takes a type of one such element. */
static void hold_types(struct operation *operation)
{
    for (size_t i = 0; i < operation->recv.copied_count; i++) {
        struct elements *part = &operation->recv.copied[i];
        if (part->count && !part->type.is_dense) {
            PMPI_Type_contiguous(1, part->type.handle, &part->type.handle);
            PMPI_Type_commit(&part->type.handle);
        }
    }
    operation->holds_types = true;
}

/* MPI_Reduce_local calls an operator of any language, on elements in the datatype's layout. */
static void combine_by_mpi(const void *in, void *inout, size_t count, void *context)
{
    struct operation *operation = context;
    const struct datatype *type = &operation->send.type;
    if (type->is_dense) {
        PMPI_Reduce_local(in, inout, (int)count, type->handle, operation->mpi_op);
        return;
    }
    struct elements earlier = {NULL, count, *type}, later = earlier;
    char *earlier_memory = packing_allocate(&earlier), *later_memory = packing_allocate(&later);
    if (!earlier_memory || !later_memory ||
        packing_copy(&earlier, type->size, (char *)in, UNPACK) ||
        packing_copy(&later, type->size, inout, UNPACK) ||
        PMPI_Reduce_local(earlier.base, later.base, (int)count, type->handle, operation->mpi_op) ||
        packing_copy(&later, type->size, inout, PACK))
        operation->has_lost_result = true;
    free(later_memory);
    free(earlier_memory);
}

static chorale_status create_op(struct operation *operation)
{
    int commutes = 0;
    size_t size = operation->send.type.size;
    PMPI_Op_commutative(operation->mpi_op, &commutes);
    return chorale_op_create(combine_by_mpi, operation, size ? size : 1, commutes, &operation->op);
}

static size_t own_bytes(const struct operation *operation, const struct side *side)
{
    return side->counts ? side->counts[operation->rank] << operation->type_shift : side->part_bytes;
}

static char *own_part(const struct operation *operation, const struct side *side)
{
    size_t offset = side->shape == EVEN_PARTS ? (size_t)operation->rank * side->part_bytes : 0;
    for (int rank = 0; side->counts && rank < operation->rank; rank++)
        offset += side->counts[rank];
    return side->data + (side->offsets ? side->offsets[operation->rank] : offset);
}

chorale_status operation_prepare(const struct mpi_call *call, struct operation *operation)
{
    struct side *send = &operation->send, *recv = &operation->recv;
    /* In place, MPI puts the result at the start of the input, and Chorale at the rank's part. */
    bool moves_result = call->collective == REDUCE_SCATTER && call->send.base == call->recv.base &&
                        operation->rank && recv->bytes;
    bool needs_op = operation->combiner != BY_CHORALE && !call_is_local(call, operation->size);
    chorale_status status = needs_op ? create_op(operation) : CHORALE_OK;
    if (status == CHORALE_OK && send->shape)
        status = prepare_side(call, &call->send, needs_copy(operation, send, call->send.base, PACK),
                              operation, send);
    if (status == CHORALE_OK && recv->shape)
        status = prepare_side(call, &call->recv,
                              moves_result || needs_copy(operation, recv, call->recv.base, UNPACK),
                              operation, recv);
    if (status != CHORALE_OK)
        return status;
    if (operation->keeps_recv) {
        recv->data = own_part(operation, send);
        recv->part_bytes = own_bytes(operation, send);
    } else if (send->shape && recv->shape &&
               own_bytes(operation, send) != own_bytes(operation, recv)) {
        return process_fail(CHORALE_ERR_ARGUMENT,
                            "rank %d sends itself %zu bytes, but receives %zu", operation->rank,
                            own_bytes(operation, send), own_bytes(operation, recv));
    }
    if (call->is_nonblocking)
        hold_types(operation);
    return send->copied_count ? copy_parts(operation, send, PACK) : CHORALE_OK;
}

chorale_status operation_issue(const struct operation *operation, chorale_comm *comm,
                               chorale_stream stream)
{
    const struct side *send = &operation->send, *recv = &operation->recv;
    const size_t bytes = send->shape == ONE_PART ? send->part_bytes : recv->part_bytes;
    return native_call_issue(&(struct native_call){operation->collective,
                                                   operation->type,
                                                   operation->op,
                                                   operation->root,
                                                   bytes >> operation->type_shift,
                                                   {send->data, send->counts, send->offsets},
                                                   {recv->data, recv->counts, recv->offsets}},
                             comm, stream);
}

chorale_status operation_finish(struct operation *operation, chorale_status status)
{
    struct side *recv = &operation->recv;
    if (status == CHORALE_OK && operation->has_lost_result)
        status = chorale_error_set(CHORALE_ERR_SYSTEM, "no memory for the operator's operands");
    if (status == CHORALE_OK && recv->copied_count)
        status = copy_parts(operation, recv, UNPACK);
    for (size_t i = 0; operation->holds_types && i < recv->copied_count; i++)
        if (recv->copied[i].count && !recv->copied[i].type.is_dense)
            PMPI_Type_free(&recv->copied[i].type.handle);
    if (operation->combiner != BY_CHORALE && operation->op != CHORALE_OP_NONE)
        chorale_op_destroy(operation->op);
    for (size_t i = 0; i < operation->block_count; i++)
        free(operation->blocks[i]);
    return status;
}
