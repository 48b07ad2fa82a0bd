#include "test/faults/scenario.h"

struct scenario scenario;
struct self self;

int node_of(int rank)
{
    return scenario.layout->far ? 2 * rank / trial.size : 0;
}

int first_victim(void)
{
    return __builtin_ctz(scenario.test->victims);
}

bool rank_is_victim(void)
{
    return scenario.test->victims & RANK(self.rank);
}

bool text_names_one_of(const char *text, unsigned ranks)
{
    for (int rank = 0; rank < trial.size; rank++)
        if (ranks & RANK(rank) && text_mentions(text, "rank %d", rank))
            return true;
    return false;
}
