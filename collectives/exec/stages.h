/* The stages of a compound call, which both kinds of executor run in order. */
#ifndef COLLECTIVES_EXEC_STAGES_H
#define COLLECTIVES_EXEC_STAGES_H

#include "collectives/plan/call.h"
#include "collectives/plan/transform.h"

enum stage {
    /* Work on the rank's own data. */
    STAGE_WIDEN,
    STAGE_ADD,
    STAGE_NORMALISE,
    STAGE_ROUTE_TOKENS,
    STAGE_PLACE_ROWS,
    STAGE_ROUTE_RESULTS,
    STAGE_WEIGH,
    LOCAL_STAGES,

    /* Collectives. */
    STAGE_SUM = LOCAL_STAGES,
    STAGE_WIDENED_SUM,
    STAGE_WIDENING_SUM,
    STAGE_COUNTS,
    STAGE_EXPERTS, /* STAGE_ROWS follows, and needs nothing of it */
    STAGE_ROWS,
    STAGE_END
};

/* A sum to float32 widens on its way, unless it `widens_first`. The list ends with STAGE_END. */
const enum stage *stages_of(const struct compound *compound, bool widens_first);

/* Returns the bytes of scratch memory that the stages need, and points the call at them. */
size_t stages_lay_out(char *scratch, bool widens_first, struct compound *compound);

/* The collective of a stage. It borrows from `whole`, and any extents are those in the scratch. */
struct call stage_call(const struct call *whole, enum stage stage);

/* For such a call, if it `is_transformed`. */
struct transform stage_transform(const struct call *call);

#endif
