/* What the cases of chorale_ml.h share with those for GPUs alone. */
#ifndef TEST_RANKS_ML_CASES_H
#define TEST_RANKS_ML_CASES_H

#include "test/ranks/cases.h"
#include "test/support/ml_calls.h"

struct ml_rank ml_rank_of(const struct team *team);

/* Whether the team's transport can run this kind. */
bool ml_can_run(const struct team *team, enum ml_kind kind);

/* A call with about so many elements in its largest buffer, and the rest picked by `variant`. */
struct ml_call ml_sample(const struct team *team, enum ml_kind kind, size_t elements, int variant);

/* Collective. The first puts the inputs into the device's memory, and the second waits for the
 * calls and checks that. Both return team_is_ok(). */
bool ml_load(const struct team *team, const struct ml_call *call, const struct device *device,
             char *memory);
bool ml_check(const struct team *team, const struct ml_call *call, const struct device *device,
              char *memory);

#endif
