/* Hashes that stand for expressions over the ranks' inputs, and what each collective must give. It
 * shares no code with the planner. Places and lengths are in cells. */
#ifndef TEST_SUPPORT_SYMBOLS_H
#define TEST_SUPPORT_SYMBOLS_H

#include "test/support/checker.h"

typedef uint64_t symbol;

symbol symbol_input(uint32_t rank, uint64_t cell);

/* A fold starts from 0, adds its terms in order, and is then closed, which stands for rounding. */
symbol symbol_scale(symbol term);
symbol symbol_add(symbol so_far, symbol term);
symbol symbol_close(symbol sum, bool divided);

struct stretch {
    uint64_t first, length;
};

/* What one rank gives another: where that lies in the giver's input, and in the taker's output. In
 * a reduction, the taker gets it from all. */
struct stretch stretch_given(const struct check *check, uint32_t giver, uint32_t taker);
struct stretch stretch_taken(const struct check *check, uint32_t giver, uint32_t taker);

/* Fills in the cells of a rank's output that must be written. */
void symbols_expected(const struct check *check, uint32_t rank, symbol *output);

#endif
