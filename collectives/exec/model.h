/* Chooses how a call runs, by the costs of cost.h, and estimates its time. No choice changes a bit
 * of a result. All ranks must choose alike, so each costs the plans of the same few ranks, for the
 * largest size of the call's class. A choice is made once and then remembered. */
#ifndef COLLECTIVES_EXEC_MODEL_H
#define COLLECTIVES_EXEC_MODEL_H

#include "collectives/exec/cost.h"

/* Four to each doubling, up to 256 MiB. */
#define SIZE_CLASSES (4 * 27)

/* Whether a reduction can go along a chain, and whether the switch can do it. */
#define CAN_CHAIN 1
#define CAN_SUM_IN_SWITCH 2
#define REDUCTION_KINDS 4

/* Starts zeroed. */
struct model {
    const struct settings *settings;
    const struct inbox_layout *layout;
    const struct planner *own;
    const struct multicast *multicast;
    bool chooses; /* the form and the protocol; otherwise the sizes in the planner and the layout do
                   */

    /* Made on first use. */
    struct planner *samples;
    uint32_t sample_count;
    uint8_t (*choices)[REDUCTION_KINDS][SIZE_CLASSES]; /* by collective */
};

/* Sets the call's `form`, `as_packets` and `multicast`. It is for the one thread that is making
 * calls. */
chorale_status model_choose(struct model *model, struct call *call);

/* For a call that has been through model_choose(). */
double model_estimate_us(const struct model *model, const struct call *call);

void model_close(struct model *model);

#endif
