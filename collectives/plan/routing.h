/* Works out from a call's counts or experts which rows go where, as C11 and as CUDA device code. A
 * crew is a CPU rank's thread, or a whole block. Each function returns any bad data that the
 * calling thread has met, and stays within its buffers whatever they hold. */
#ifndef COLLECTIVES_PLAN_ROUTING_H
#define COLLECTIVES_PLAN_ROUTING_H

#include <chorale/device/crew.h>

#include "collectives/plan/compound.h"

/* Adds the members' values to *total, and returns what that would be without this member's and the
 * later ones'. */
CHORALE_INLINE uint64_t crew_add_up(struct chorale_crew crew, uint64_t value, uint64_t *total)
{
    uint64_t before = *total;
#ifdef __CUDACC__
    __shared__ uint64_t warp_totals[32];
    const uint32_t lane = crew.member % 32;
    uint64_t sum = value;
    for (uint32_t distance = 1; distance < 32; distance *= 2) {
        uint64_t earlier = __shfl_sync(~0u, sum, (lane - distance) % 32);
        sum += lane >= distance ? earlier : 0;
    }
    if (lane == 31)
        warp_totals[crew.member / 32] = sum;
    __syncthreads();
    before += sum - value;
    for (uint32_t warp = 0; warp < crew.size / 32; warp++) {
        before += warp < crew.member / 32 ? warp_totals[warp] : 0;
        *total += warp_totals[warp];
    }
    __syncthreads();
#else
    (void)crew;
    *total += value;
#endif
    return before;
}

/* All members of the crew make the same number of rounds. */
#define CREW_ROUNDS(index, first, end) \
    for (uint64_t index = (first) + crew.member; (index)-crew.member < (end); (index) += crew.size)

CHORALE_INLINE uint32_t experts_per_rank(const struct compound *call)
{
    return (call->experts - 1) / call->size + 1;
}

/* A count that is no number of rows still exceeds every capacity, but no sum of them overflows. */
CHORALE_INLINE uint64_t count_of_rank(const struct compound *call, const uint64_t *counts,
                                      uint64_t rank)
{
    return rank >= call->size ? 0 : counts[rank] < UINT32_MAX ? counts[rank] : UINT32_MAX;
}

CHORALE_INLINE struct extent extent_of_rows(uint64_t first, uint64_t count, uint64_t row_bytes)
{
    struct extent extent = {first * row_bytes, count * row_bytes};
    return extent;
}

CHORALE_INLINE void note_bad_data(struct bad_data *bad, enum bad_data_kind kind, uint64_t value,
                                  uint64_t limit, uint64_t token)
{
    struct bad_data found = {(uint64_t)kind, value, limit, token};
    *bad = bad->kind ? *bad : found;
}

/* A bit for each of a token's experts that `rank` has. Adds those of lower ranks to *lower. */
CHORALE_INLINE uint32_t token_choices(const struct compound *call, uint64_t token, uint32_t rank,
                                      uint64_t *lower, struct bad_data *bad)
{
    const uint32_t first = rank * experts_per_rank(call);
    uint32_t choices = 0;
    for (uint32_t i = 0; token < call->rows && i < call->top_k; i++) {
        const int32_t expert = call->token_experts[token * call->top_k + i];
        const bool exists = (uint32_t)expert < call->experts;
        if (!exists && expert != CHORALE_NO_EXPERT)
            note_bad_data(bad, BAD_EXPERT, (uint64_t)expert, call->experts, token);
        choices |= (uint32_t)(exists && (uint32_t)expert - first < experts_per_rank(call)) << i;
        *lower += exists && (uint32_t)expert < first;
    }
    return choices;
}

CHORALE_INLINE uint32_t count_bits(uint32_t bits)
{
    uint32_t count = 0;
    for (; bits; bits &= bits - 1)
        count++;
    return count;
}

CHORALE_INLINE void set_extents(const struct compound *call, uint64_t index, uint64_t first,
                                uint64_t count)
{
    call->extents[index] = extent_of_rows(first, count, call->width * call->element_bytes);
    if (call->kind == COMPOUND_DISPATCH)
        call->expert_extents[index] =
            extent_of_rows(first, count, call->top_k * sizeof *call->row_experts);
}

/* Lists the rows that a dispatch sends to one rank. Each rank's list has room for as many rows as
 * the tokens have experts there. */
CHORALE_INLINE struct bad_data route_tokens(struct chorale_crew crew, const struct compound *call,
                                            uint32_t rank)
{
    struct bad_data bad = {DATA_IS_GOOD, 0, 0, 0};
    const int32_t first_expert = (int32_t)(rank * experts_per_rank(call));
    uint64_t first = 0, count = 0, own_lower = 0;
    CREW_ROUNDS (token, 0, call->rows)
        token_choices(call, token, rank, &own_lower, &bad);
    crew_add_up(crew, own_lower, &first);
    CREW_ROUNDS (token, 0, call->rows) {
        const uint32_t choices = token_choices(call, token, rank, &own_lower, &bad);
        const uint64_t row = first + crew_add_up(crew, choices != 0, &count);
        if (!choices)
            continue;
        call->sent_rows[row] = (uint32_t)token;
        for (uint32_t i = 0; i < call->top_k; i++)
            call->sent_experts[row * call->top_k + i] =
                choices >> i & 1 ? call->token_experts[token * call->top_k + i] - first_expert
                                 : CHORALE_NO_EXPERT;
    }
    if (chorale_crew_leads(crew)) {
        call->send_counts[rank] = count;
        set_extents(call, rank, first, count);
    }
    return bad;
}

/* Turns the counts into extents, once they have been exchanged. A dispatch has those that it
 * sends already. */
CHORALE_INLINE struct bad_data place_rows(struct chorale_crew crew, const struct compound *call)
{
    struct bad_data bad = {DATA_IS_GOOD, 0, 0, 0};
    const bool dispatches = call->kind == COMPOUND_DISPATCH;
    uint64_t totals[2] = {0, 0};
    CREW_ROUNDS (rank, 0, call->size) {
        for (uint64_t receives = dispatches; receives < 2; receives++) {
            const uint64_t count =
                count_of_rank(call, receives ? call->recv_counts : call->send_counts, rank);
            const uint64_t first = crew_add_up(crew, count, &totals[receives]);
            if (rank < call->size)
                set_extents(call, receives * call->size + rank, first, count);
        }
    }
    if (totals[0] > call->rows)
        note_bad_data(&bad, TOO_MANY_SENT, totals[0], call->rows, 0);
    if (totals[1] > call->capacity)
        note_bad_data(&bad, TOO_MANY_RECEIVED, totals[1], call->capacity, 0);
    for (uint64_t i = totals[1] * call->top_k + crew.member; i < call->capacity * call->top_k;
         i += crew.size)
        call->row_experts[i] = CHORALE_NO_EXPERT;
    return bad;
}

/* Finds where the results from one rank will lie, and returns how many there are. */
CHORALE_INLINE uint64_t place_results(struct chorale_crew crew, const struct compound *call,
                                      uint32_t rank, struct bad_data *bad)
{
    uint64_t count = 0, own_lower = 0, lower = 0;
    CREW_ROUNDS (token, 0, call->rows) {
        const uint32_t choices = token_choices(call, token, rank, &own_lower, bad);
        uint64_t place = crew_add_up(crew, count_bits(choices), &count);
        for (uint32_t i = 0; i < call->top_k; i++)
            if (choices >> i & 1)
                call->places[token * call->top_k + i] = (uint32_t)place++;
    }
    crew_add_up(crew, own_lower, &lower);
    if (chorale_crew_leads(crew))
        set_extents(call, call->size + rank, lower, count);
    return count;
}

/* Lists the results for the tokens of one rank, and returns how many there are. Those for this
 * rank's own are not sent, but weighed where they are. */
CHORALE_INLINE uint64_t list_results(struct chorale_crew crew, const struct compound *call,
                                     uint32_t rank, struct bad_data *bad)
{
    uint64_t first = 0, all = 0, count = 0;
    CREW_ROUNDS (other, 0, call->size) {
        const uint64_t rows = count_of_rank(call, call->recv_counts, other);
        crew_add_up(crew, other < rank ? rows : 0, &first);
        crew_add_up(crew, rows, &all);
    }
    if (all > call->capacity) {
        note_bad_data(bad, TOO_MANY_RECEIVED, all, call->capacity, 0);
        return 0;
    }
    const uint64_t end = first + call->recv_counts[rank];
    CREW_ROUNDS (row, first, end) {
        uint32_t choices = 0;
        for (uint32_t i = 0; row < end && i < call->top_k; i++)
            choices |= (uint32_t)(call->row_experts[row * call->top_k + i] >= 0) << i;
        uint64_t place = first * call->top_k + crew_add_up(crew, count_bits(choices), &count);
        for (uint32_t i = 0; i < call->top_k; i++)
            if (choices >> i & 1)
                call->sent_rows[place++] = (uint32_t)(row * call->top_k + i);
    }
    if (chorale_crew_leads(crew))
        set_extents(call, rank, first * call->top_k, rank == call->rank ? 0 : count);
    return count;
}

/* Both ways of a combine, for one rank. Signatures compare what other ranks expect of each other.
 */
CHORALE_INLINE struct bad_data route_results(struct chorale_crew crew, const struct compound *call,
                                             uint32_t rank)
{
    struct bad_data bad = {DATA_IS_GOOD, 0, 0, 0};
    const uint64_t received = place_results(crew, call, rank, &bad);
    const uint64_t sent = list_results(crew, call, rank, &bad);
    if (rank == call->rank && sent != received)
        note_bad_data(&bad, BAD_OWN_ROWS, sent, received, 0);
    return bad;
}

/* The result for an entry of `token_experts`, once a combine has received it, or NULL. */
CHORALE_INLINE const char *result_of_choice(const struct compound *call, uint64_t entry)
{
    const int32_t expert = call->token_experts[entry];
    const uint64_t row_bytes = call->width * call->element_bytes;
    if (expert == CHORALE_NO_EXPERT || !row_bytes)
        return NULL;
    const uint32_t rank = (uint32_t)expert / experts_per_rank(call), place = call->places[entry];
    if (rank != call->rank)
        return call->received + call->extents[call->size + rank].offset + place * row_bytes;
    return call->send + call->sent_rows[call->extents[rank].offset / row_bytes + place] * row_bytes;
}

#undef CREW_ROUNDS

#endif
