#include "collectives/exec/stages.h"

#include <chorale/device/detail/lane.h>
#include <chorale/device/detail/window.h>

#include "lib/base.h"

const enum stage *stages_of(const struct compound *compound, bool widens_first)
{
    static const enum stage by_kind[][6] = {
        [COMPOUND_TO_FLOAT32] = {STAGE_WIDENING_SUM, STAGE_END},
        [COMPOUND_RMS_NORM] = {STAGE_SUM, STAGE_NORMALISE, STAGE_END},
        [COMPOUND_DYNAMIC] = {STAGE_COUNTS, STAGE_PLACE_ROWS, STAGE_ROWS, STAGE_END},
        [COMPOUND_DISPATCH] = {STAGE_ROUTE_TOKENS, STAGE_COUNTS, STAGE_PLACE_ROWS, STAGE_EXPERTS,
                               STAGE_ROWS, STAGE_END},
        [COMPOUND_COMBINE] = {STAGE_ROUTE_RESULTS, STAGE_ROWS, STAGE_WEIGH, STAGE_END}};
    static const enum stage widened[][4] = {{STAGE_WIDEN, STAGE_WIDENED_SUM, STAGE_END},
                                            {STAGE_WIDEN, STAGE_WIDENED_SUM, STAGE_ADD, STAGE_END}};
    return widens_first ? widened[compound->adds] : by_kind[compound->kind];
}

static void *take(const char *scratch, uint64_t bytes, size_t *used)
{
    void *start = chorale_address((uintptr_t)scratch + *used);
    *used += round_up(bytes, CHORALE_LINE_BYTES);
    return start;
}

size_t stages_lay_out(char *scratch, bool widens_first, struct compound *compound)
{
    const uint64_t size = compound->size, rows = compound->rows, top_k = compound->top_k;
    size_t used = 0;
    if (widens_first)
        compound->received = take(scratch, rows * sizeof(float), &used);
    if (compound->kind >= COMPOUND_DYNAMIC)
        compound->extents = take(scratch, 2 * size * sizeof(struct extent), &used);
    if (compound->kind == COMPOUND_DISPATCH) {
        compound->expert_extents = take(scratch, 2 * size * sizeof(struct extent), &used);
        compound->send_counts = take(scratch, size * sizeof(uint64_t), &used);
        compound->sent_rows = take(scratch, rows * top_k * sizeof(uint32_t), &used);
        compound->sent_experts = take(scratch, rows * top_k * top_k * sizeof(int32_t), &used);
    } else if (compound->kind == COMPOUND_COMBINE) {
        compound->sent_rows = take(scratch, compound->capacity * top_k * sizeof(uint32_t), &used);
        compound->places = take(scratch, rows * top_k * sizeof(uint32_t), &used);
        compound->received =
            take(scratch, rows * top_k * compound->width * compound->element_bytes, &used);
    }
    return used;
}

static struct call exchange(const struct call *whole, const void *input, void *output,
                            struct extent *extents)
{
    return (struct call){ALLTOALLV,
                         CHORALE_UINT8,
                         .input = input,
                         .output = output,
                         .extents = extents,
                         .compound = whole->compound,
                         .is_transformed = true};
}

struct call stage_call(const struct call *whole, enum stage stage)
{
    const struct compound *compound = whole->compound;
    struct call call = *whole;
    call.bounce = NULL;
    call.input = compound->send;
    call.output = compound->recv;
    switch (stage) {
    case STAGE_WIDENED_SUM:
        call.input = compound->received;
        call.output = compound->adds ? compound_widened_result(compound) : call.output;
        return call;
    case STAGE_WIDENING_SUM: /* the other forms and the switch pass inputs on in further steps */
        call.is_transformed = true;
        call.as_packets = false;
        call.multicast = MULTICAST_NONE;
        call.form = call.form == FORM_BY_GROUPS ? FORM_BY_SIZE : call.form;
        return call;
    case STAGE_COUNTS:
        call.input = compound->send_counts;
        call.output = compound->recv_counts;
        return call;
    case STAGE_EXPERTS:
        return exchange(whole, compound->sent_experts, compound->row_experts,
                        compound->expert_extents);
    case STAGE_ROWS:
        return exchange(whole, compound->sent_rows ? chorale_address(GATHERED_INPUT) : call.input,
                        compound->received ? compound->received : call.output, compound->extents);
    default:
        return call;
    }
}

struct transform stage_transform(const struct call *call)
{
    const struct compound *compound = call->compound;
    if (call->extents)
        return (struct transform){.rows = compound->send,
                                  .row_numbers = compound->sent_rows,
                                  .row_bytes = compound->width * compound->element_bytes};
    return (struct transform){compound->type,
                              (uint8_t)__builtin_ctzll(sizeof(float) / compound->element_bytes),
                              .adds = compound->adds};
}
