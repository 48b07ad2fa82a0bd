/* Hashes that stand for expressions over the ranks' inputs. */
#ifndef TEST_SUPPORT_SYMBOLS_H
#define TEST_SUPPORT_SYMBOLS_H

#include "test/support/checker.h"

typedef uint64_t symbol;

symbol symbol_input(uint32_t rank, uint64_t cell);

/* A fold starts from 0, adds its terms in order, and is then closed, which stands for rounding. */
symbol symbol_add(symbol so_far, symbol term);
symbol symbol_close(symbol sum, bool divided);

/* What the contract asks for in one cell of the output. It shares no code with the planner. */
symbol symbol_expected(const struct check *check, uint64_t cell);

#endif
