/* A plan says what one rank does in one collective call. Executors run it without knowing which.
 *
 * The message is cut into parts, each part into one tile for each worker, and each tile into
 * slices. A step repeats one move for every slice of its parts: it takes the data from one side,
 * and gives it to the other. A side is the user's buffer or a team of ranks, reached by lanes.
 *
 * Steps run side by side, and only the lanes between them order them. A rank's own data passes from
 * step to step through a lane to itself, unless it can be read from or left in the user's buffer.
 */
#ifndef COLLECTIVES_PLAN_PLAN_H
#define COLLECTIVES_PLAN_PLAN_H

#include <stdint.h>

#define MAX_LEVELS 6
#define MAX_STEPS (2 * MAX_LEVELS + 1)

/* A lane serves one step at each end, so stages that overlap use different channels. */
enum channel { CHANNEL_UP, CHANNEL_DOWN, CHANNEL_PAIR, CHANNEL_COUNT };

/* What a side means at this rank's own place in the team. */
enum own { OWN_LANE, OWN_BUFFER, OWN_NOTHING };

struct side {
    uint32_t first, count; /* entries of the roster. With none, the side is the user's buffer */
    uint32_t self;         /* this rank's place among them; it may be past the end */
    uint8_t channel;
    uint8_t own;
    uint8_t routed; /* item i involves only member i % count, instead of all */
};

struct step {
    struct side from, to;
    uint32_t first_part, part_stride, items; /* item i is part first_part + i * part_stride */
    uint8_t folds;                           /* reduces `from` in order, instead of copying */
    uint8_t divides;                         /* an average is scaled here */
};

struct plan {
    uint64_t message_bytes, part_bytes; /* the last parts may be short or empty */
    uint64_t input_origin;              /* where the input buffer starts within the message */
    uint32_t step_count;
    struct step steps[MAX_STEPS];
};

#endif
