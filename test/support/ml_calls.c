#include "test/support/ml_calls.h"

#include <math.h>
#include <stdlib.h>

#include "test/harness/random.h"

#define GUARD_BYTES 256
#define MAX_ELEMENT_BYTES 4
#define POISON 0x5a
#define EPSILON 1e-5f

enum buffer {
    SEND,
    RECV,
    RESIDUAL,
    WEIGHTS,
    SEND_COUNTS,
    RECV_COUNTS,
    TOKEN_EXPERTS,
    ROW_EXPERTS,
    RESULTS,
    SUMS,
    BUFFERS
};

static const char *const names[] = {
    "send",        "recv",          "residual",    "weights",     "send_counts",
    "recv_counts", "token_experts", "row_experts", "the results", "the weighted sums"};

struct layout {
    size_t starts[BUFFERS + 1], bytes[BUFFERS];
};

static size_t capacity_of(const struct ml_call *call, struct ml_rank self)
{
    return call->flaw == ML_SMALL_CAPACITY && self.rank == self.size - 1
               ? 1
               : call->rows * (size_t)self.size;
}

static struct layout layout_of(const struct ml_call *call, int size)
{
    const size_t n = (size_t)size, k = (size_t)call->top_k, count = call->rows * call->width;
    const size_t element = reference_type_bytes(call->type);
    const bool sums = call->kind <= ML_REDUCE_SCATTER, exchanges = call->kind >= ML_DYNAMIC;
    const struct {
        size_t count, element;
    } buffers[BUFFERS] = {
        [SEND] = {count * (call->kind == ML_REDUCE_SCATTER || call->kind == ML_DYNAMIC ? n : 1),
                  element},
        [RECV] = {count * (exchanges ? n : 1), sums ? sizeof(float) : element},
        [RESIDUAL] = {call->kind == ML_NORM ? count : 0, element},
        [WEIGHTS] = {call->kind == ML_NORM ? call->width : call->rows * k,
                     k ? sizeof(float) : element},
        [SEND_COUNTS] = {n, sizeof(size_t)},
        [RECV_COUNTS] = {n, sizeof(size_t)},
        [TOKEN_EXPERTS] = {call->rows * k, sizeof(int32_t)},
        [ROW_EXPERTS] = {call->rows * n * k, sizeof(int32_t)},
        [RESULTS] = {count * n * k, element},
        [SUMS] = {k ? count : 0, sizeof(float)}};
    struct layout layout;
    size_t end = 0;
    for (int i = 0; i < BUFFERS; i++) {
        layout.starts[i] =
            (end / GUARD_BYTES + 2) * GUARD_BYTES + call->is_misaligned * buffers[i].element;
        layout.bytes[i] = buffers[i].count * buffers[i].element;
        end = layout.starts[i] + layout.bytes[i];
    }
    layout.starts[BUFFERS] = end + GUARD_BYTES;
    return layout;
}

size_t ml_bytes(const struct ml_call *call, int size)
{
    return layout_of(call, size).starts[BUFFERS];
}

/* ---- Inputs, which any rank can make for any other ---- */

static uint64_t seed_of(const struct ml_call *call, enum buffer buffer, int rank, size_t index)
{
    return seed_with(seed_with(seed_with(call->seed, buffer), (uint64_t)rank), index);
}

static void fill(const struct ml_call *call, enum buffer buffer, int rank, size_t first,
                 size_t count, void *out)
{
    reference_fill(call->type, CHORALE_SUM, seed_of(call, buffer, rank, 0), first, count, out);
}

/* The reference's conversions are slow, so each is made once. */
static float value_at(chorale_type type, const char *elements, size_t index)
{
    static float known[REFERENCE_TYPES][UINT16_MAX + 1];
    if (type == CHORALE_FLOAT32)
        return ((const float *)elements)[index];
    const uint16_t bits = reference_type_bytes(type) == 1 ? ((const uint8_t *)elements)[index]
                                                          : ((const uint16_t *)elements)[index];
    if (known[type][bits] == 0)
        known[type][bits] = (float)reference_decode(type, bits);
    return known[type][bits];
}

static void set_value(chorale_type type, char *elements, size_t index, float value)
{
    if (type == CHORALE_FLOAT32)
        ((float *)elements)[index] = value;
    else
        ((uint16_t *)elements)[index] = (uint16_t)reference_encode(type, value);
}

static size_t rows_between(const struct ml_call *call, int sender, int receiver)
{
    const size_t choices[] = {0, call->rows > 0, call->rows / 2, call->rows, call->rows};
    return choices[seed_of(call, SEND_COUNTS, sender, (size_t)receiver) % 5];
}

/* Rank 1 of three or more has none. */
static size_t tokens_of(const struct ml_call *call, int rank, int size)
{
    return rank == 1 && size > 2 ? 0 : call->rows - (rank % 2 && call->rows);
}

/* Some are none, and a token may choose one twice. */
static int32_t expert_of(const struct ml_call *call, int rank, size_t entry)
{
    const uint64_t draw = seed_of(call, TOKEN_EXPERTS, rank, entry);
    return draw % 7 ? (int32_t)(draw / 7 % (uint64_t)call->experts) : CHORALE_NO_EXPERT;
}

/* ---- Results ---- */

/* The allreduce of a range of the ranks' `send`, after converting them to `type`. */
static void reduce_as(const struct ml_call *call, struct ml_rank self, chorale_type type,
                      size_t first, size_t count, void *out)
{
    char **inputs = calloc((size_t)self.size, sizeof *inputs),
         *given = calloc(count + 1, MAX_ELEMENT_BYTES);
    for (int rank = 0; rank < self.size; rank++) {
        inputs[rank] = calloc(count + 1, MAX_ELEMENT_BYTES);
        fill(call, SEND, rank, first, count, type == call->type ? inputs[rank] : given);
        for (size_t i = 0; type != call->type && i < count; i++)
            set_value(type, inputs[rank], i, value_at(call->type, given, i));
    }
    reference_reduce(type, call->op, (const void *const *)inputs, self.node_of, self.size, count,
                     out);
    for (int rank = 0; rank < self.size; rank++)
        free(inputs[rank]);
    free(given);
    free(inputs);
}

struct images {
    char *before[BUFFERS], *after[BUFFERS];
};

static void model_sum(const struct ml_call *call, struct ml_rank self, const struct images *images)
{
    const size_t count = call->rows * call->width;
    float *old = (float *)images->before[RECV], *result = (float *)images->after[RECV];
    reduce_as(call, self, CHORALE_FLOAT32,
              call->kind == ML_ALLREDUCE ? 0 : count * (size_t)self.rank, count, result);
    reference_fill(CHORALE_FLOAT32, CHORALE_SUM, call->seed, 0, count * call->accumulates, old);
    for (size_t i = 0; i < count * call->accumulates; i++)
        result[i] += old[i];
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static float sum_squares(chorale_type type, const char *row, size_t width, size_t first,
                         size_t leaves)
{
    if (first >= width)
        return 0;
    if (leaves == 1)
        return value_at(type, row, first) * value_at(type, row, first);
    return sum_squares(type, row, width, first, leaves / 2) +
           sum_squares(type, row, width, first + leaves / 2, leaves / 2);
}

static void model_norm(const struct ml_call *call, struct ml_rank self, const struct images *images)
{
    const chorale_type type = call->type;
    const size_t count = call->rows * call->width;
    char *out = images->after[call->is_in_place ? SEND : RECV], *residual = images->after[RESIDUAL];
    fill(call, RESIDUAL, self.rank, 0, count, images->before[RESIDUAL]);
    reduce_as(call, self, type, 0, count, out);
    for (size_t i = 0; i < count; i++)
        set_value(type, residual, i,
                  value_at(type, out, i) + value_at(type, images->before[RESIDUAL], i));
    for (size_t first = 0; first < count; first += call->width) {
        const char *row = residual + first * reference_type_bytes(type);
        const float squares = sum_squares(type, row, call->width, 0, CHORALE_MAX_NORM_WIDTH);
        const float scale = 1 / sqrtf(squares / (float)call->width + EPSILON);
        for (size_t i = 0; i < call->width; i++)
            set_value(type, out, first + i,
                      value_at(type, row, i) * scale * value_at(type, images->before[WEIGHTS], i));
    }
}

static void model_dynamic(const struct ml_call *call, struct ml_rank self,
                          const struct images *images)
{
    char *recv = images->after[RECV];
    for (int sender = 0; sender < self.size; sender++) {
        size_t first = 0, rows = rows_between(call, sender, self.rank);
        for (int earlier = 0; earlier < self.rank; earlier++)
            first += rows_between(call, sender, earlier);
        ((size_t *)images->after[RECV_COUNTS])[sender] = rows;
        fill(call, SEND, sender, first * call->width, rows * call->width, recv);
        recv += rows * call->width * reference_type_bytes(call->type);
    }
}

/* Returns whether the token comes to this rank, as that row. */
static bool model_token(const struct ml_call *call, struct ml_rank self, int sender, size_t token,
                        size_t row, const struct images *images)
{
    const size_t k = (size_t)call->top_k,
                 row_bytes = call->width * reference_type_bytes(call->type);
    const int per_rank = (call->experts + self.size - 1) / self.size;
    bool comes = false;
    for (size_t i = 0; i < k; i++) {
        const int32_t expert = expert_of(call, sender, token * k + i);
        if (expert == CHORALE_NO_EXPERT || expert / per_rank != self.rank)
            continue;
        comes = true;
        ((int32_t *)images->after[ROW_EXPERTS])[row * k + i] = expert % per_rank;
        fill(call, SEND, sender, token * call->width, call->width,
             images->after[RECV] + row * row_bytes);
        fill(call, RESULTS, sender, (token * k + i) * call->width, call->width,
             images->before[RESULTS] + (row * k + i) * row_bytes);
        memcpy(images->after[RESULTS] + (row * k + i) * row_bytes,
               images->before[RESULTS] + (row * k + i) * row_bytes, row_bytes);
    }
    return comes;
}

static void model_experts(const struct ml_call *call, struct ml_rank self,
                          const struct images *images)
{
    const size_t k = (size_t)call->top_k, tokens = tokens_of(call, self.rank, self.size);
    memset(images->after[ROW_EXPERTS], 0xff, call->rows * (size_t)self.size * k * sizeof(int32_t));
    for (size_t sender = 0, row = 0; sender < (size_t)self.size; sender++) {
        const size_t first = row;
        for (size_t token = 0; token < tokens_of(call, (int)sender, self.size); token++)
            row += model_token(call, self, (int)sender, token, row, images);
        ((size_t *)images->after[RECV_COUNTS])[sender] = row - first;
    }
    float *sums = memset(images->after[SUMS], 0, tokens * call->width * sizeof(float));
    char *result = calloc(call->width + 1, MAX_ELEMENT_BYTES);
    for (size_t entry = 0; entry < tokens * k; entry++) {
        fill(call, RESULTS, self.rank, entry * call->width, call->width, result);
        for (size_t i = 0;
             expert_of(call, self.rank, entry) != CHORALE_NO_EXPERT && i < call->width; i++)
            sums[entry / k * call->width + i] +=
                ((float *)images->before[WEIGHTS])[entry] * value_at(call->type, result, i);
    }
    free(result);
}

static void fill_inputs(const struct ml_call *call, struct ml_rank self,
                        const struct layout *layout, char **buffers)
{
    const size_t entries = call->rows * (size_t)call->top_k;
    fill(call, SEND, self.rank, 0, layout->bytes[SEND] / reference_type_bytes(call->type),
         buffers[SEND]);
    if (call->kind == ML_NORM)
        fill(call, WEIGHTS, 0, 0, call->width, buffers[WEIGHTS]);
    reference_fill(CHORALE_FLOAT32, CHORALE_SUM, seed_of(call, WEIGHTS, self.rank, 0), 0, entries,
                   buffers[WEIGHTS]);
    for (size_t entry = 0; entry < entries; entry++)
        ((int32_t *)buffers[TOKEN_EXPERTS])[entry] = expert_of(call, self.rank, entry);
    for (int receiver = 0; receiver < self.size; receiver++)
        ((size_t *)buffers[SEND_COUNTS])[receiver] = rows_between(call, self.rank, receiver);
    if (self.rank == self.size - 1 && call->flaw == ML_NO_SUCH_EXPERT)
        ((int32_t *)buffers[TOKEN_EXPERTS])[call->top_k] = call->experts;
    if (self.rank == self.size - 1 && call->flaw == ML_HUGE_COUNT)
        ((size_t *)buffers[SEND_COUNTS])[self.rank] = SIZE_MAX;
}

void ml_make_images(const struct ml_call *call, struct ml_rank self, char *before, char *after)
{
    static void (*const models[])(const struct ml_call *, struct ml_rank, const struct images *) = {
        model_sum, model_sum, model_norm, model_dynamic, model_experts};
    const struct layout layout = layout_of(call, self.size);
    struct images images;
    for (int i = 0; i < BUFFERS; i++) {
        images.before[i] = before + layout.starts[i];
        images.after[i] = after + layout.starts[i];
    }
    memset(before, POISON, layout.starts[BUFFERS]);
    fill_inputs(call, self, &layout, images.before);
    memcpy(after, before, layout.starts[BUFFERS]);
    if (!call->flaw)
        models[call->kind](call, self, &images);
}

/* The bytes at the start of a buffer that a call with a flaw may write. */
static size_t writable_bytes(const struct ml_call *call, struct ml_rank self,
                             const struct layout *layout, enum buffer buffer)
{
    if (buffer == RECV || buffer == ROW_EXPERTS)
        return layout->bytes[buffer] / (call->rows * (size_t)self.size) * capacity_of(call, self);
    return buffer == RECV_COUNTS || buffer == SUMS ? layout->bytes[buffer] : 0;
}

const char *ml_find_difference(const struct ml_call *call, struct ml_rank self, const char *got,
                               const char *after)
{
    const struct layout layout = layout_of(call, self.size);
    for (int i = 0; i < BUFFERS; i++) {
        const size_t start =
            !i ? 0 : layout.starts[i] + (call->flaw ? writable_bytes(call, self, &layout, i) : 0);
        if (memcmp(got + start, after + start, layout.starts[i + 1] - start) != 0)
            return names[i];
    }
    return NULL;
}

static chorale_status launch_experts(const struct ml_call *call, struct ml_rank self, void **at,
                                     chorale_comm *comm, chorale_stream stream)
{
    chorale_routing routing = {
        call->experts,           call->top_k,       tokens_of(call, self.rank, self.size),
        capacity_of(call, self), at[TOKEN_EXPERTS], at[ROW_EXPERTS],
        at[RECV_COUNTS]};
    chorale_status status =
        chorale_dispatch(at[SEND], at[RECV], call->width, call->type, &routing, comm, stream);
    if (call->flaw == ML_OTHER_ROUTING && self.rank == self.size - 1)
        routing.tokens /= 2;
    return status == CHORALE_OK ? chorale_combine(at[RESULTS], at[SUMS], at[WEIGHTS], call->width,
                                                  call->type, &routing, comm, stream)
                                : status;
}

chorale_status ml_launch(const struct ml_call *call, struct ml_rank self, char *memory,
                         chorale_comm *comm, chorale_stream stream)
{
    const struct layout layout = layout_of(call, self.size);
    void *at[BUFFERS];
    for (int i = 0; i < BUFFERS; i++)
        at[i] = memory + layout.starts[i];
    switch (call->kind) {
    case ML_NORM:
        return chorale_allreduce_rms_norm(at[SEND], at[call->is_in_place ? SEND : RECV],
                                          at[RESIDUAL], at[WEIGHTS], call->rows, call->width,
                                          EPSILON, call->type, comm, stream);
    case ML_DYNAMIC:
        return chorale_alltoallv_dynamic(at[SEND], at[SEND_COUNTS], call->rows * (size_t)self.size,
                                         at[RECV], at[RECV_COUNTS], capacity_of(call, self),
                                         call->width, call->type, comm, stream);
    case ML_EXPERTS:
        return launch_experts(call, self, at, comm, stream);
    default:
        return (call->kind == ML_ALLREDUCE ? chorale_allreduce_to_float32
                                           : chorale_reduce_scatter_to_float32)(
            at[SEND], at[RECV], call->rows * call->width, call->type, call->op, call->accumulates,
            comm, stream);
    }
}
