/* A transform changes how a plan's steps read the input and write the output, for a stage of a
 * compound call. The plan itself is that of the plain collective. */
#ifndef COLLECTIVES_PLAN_TRANSFORM_H
#define COLLECTIVES_PLAN_TRANSFORM_H

#include <chorale/device/detail/semaphore.h>

#include "collectives/plan/plan.h"

/* The input of a call whose rows are gathered. It is no address, and all others lie below it. */
#define GATHERED_INPUT ((uint64_t)1 << 60)

struct transform {
    /* The plan counts the bytes of float32. The ranks' inputs have `input_type`, and so take only
     * those bytes >> input_shift, in the buffer and on their way to the step that reduces them. */
    uint8_t input_type, input_shift;
    bool adds; /* what the plan stores to the output */

    /* Row i of GATHERED_INPUT is row `row_numbers[i]` of `rows`. */
    const char *rows;
    const uint32_t *row_numbers;
    uint64_t row_bytes;
};

CHORALE_INLINE bool step_forwards_inputs(const struct step *step)
{
    return !step->reduces && !step->from.count;
}

CHORALE_INLINE uint32_t transform_shift(const struct transform *transform, const struct step *step,
                                        bool of_sinks)
{
    return step_forwards_inputs(step) || (!of_sinks && step->scales) ? transform->input_shift : 0;
}

/* Where an address of GATHERED_INPUT really is. Limits *bytes to the rest of its row. */
CHORALE_INLINE const char *transform_gather(const struct transform *transform, uint64_t address,
                                            uint32_t *bytes)
{
    const uint64_t row = (address - GATHERED_INPUT) / transform->row_bytes;
    const uint64_t offset = address - GATHERED_INPUT - row * transform->row_bytes;
    if (*bytes > transform->row_bytes - offset)
        *bytes = (uint32_t)(transform->row_bytes - offset);
    return transform->rows + transform->row_numbers[row] * transform->row_bytes + offset;
}

#endif
