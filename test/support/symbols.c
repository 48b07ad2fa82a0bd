#include "test/support/symbols.h"

#include <assert.h>
#include <stdlib.h>

static uint64_t mix(uint64_t a, uint64_t b)
{
    uint64_t bits = (a ^ a >> 31) * 0x9e3779b97f4a7c15u + b;
    bits = (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9u;
    return (bits ^ bits >> 32) * 0x94d049bb133111ebu + 1;
}

symbol symbol_input(uint32_t rank, uint64_t cell)
{
    return mix(mix(1, rank), cell);
}

symbol symbol_add(symbol so_far, symbol term)
{
    return mix(so_far, term);
}

symbol symbol_close(symbol sum, bool divided)
{
    return mix(sum, divided ? 2 : 3);
}

/* Leaves one open sum for each node, in the order of their lowest ranks. */
static uint32_t add_up_nodes(const struct check *check, uint64_t cell, symbol *sums)
{
    uint64_t *labels = sums + check->size;
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < check->size; rank++) {
        uint32_t node = count;
        while (node && labels[node - 1] != check->nodes[rank])
            node--;
        node = node ? node - 1 : count++;
        labels[node] = check->nodes[rank];
        sums[node] = symbol_add(sums[node], symbol_input(rank, cell));
    }
    return count;
}

static symbol reduced(const struct check *check, uint64_t cell)
{
    symbol *values = calloc(2 * (size_t)check->size, sizeof *values);
    assert(values);
    uint32_t count = add_up_nodes(check, cell, values);
    bool narrow = chorale_type_bytes(check->type) == 2 || check->type == CHORALE_FLOAT8_E4M3 ||
                  check->type == CHORALE_FLOAT8_E5M2;
    bool first = count > 1 && count == check->size;
    for (uint32_t node = 0; node < count; node++)
        values[node] =
            first ? symbol_input(node, cell) : symbol_close(values[node], narrow || count == 1);
    for (; count > 1; first = false) {
        uint32_t groups = (count + 7) / 8;
        for (uint32_t group = 0; group < groups; group++) {
            symbol sum = 0;
            for (uint32_t i = group * count / groups; i < (group + 1) * count / groups; i++)
                sum = symbol_add(sum, values[i]);
            values[group] = symbol_close(sum, narrow ? first : groups == 1);
        }
        count = groups;
    }
    symbol result = values[0];
    free(values);
    return result;
}

symbol symbol_expected(const struct check *check, uint64_t cell)
{
    if (check->collective == ALLREDUCE)
        return reduced(check, cell);
    uint64_t cells_per_rank = check->bytes / CELL_BYTES;
    return symbol_input((uint32_t)(cell / cells_per_rank), cell % cells_per_rank);
}
