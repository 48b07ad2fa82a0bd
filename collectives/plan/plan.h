/* A plan says what one rank does in one collective call. Executors run it without knowing which.
 *
 * The message is cut into parts, each part into one tile for each worker, and each tile into
 * slices. A step repeats one move for every slice of its parts: it takes the data from one side,
 * and gives it to the other. A side is the user's buffer or a team of ranks, reached by lanes.
 *
 * Steps run side by side, and the lanes between them order them. A rank's own data passes from step
 * to step through a lane to itself, unless it can be read from or left in the user's buffer. */
#ifndef COLLECTIVES_PLAN_PLAN_H
#define COLLECTIVES_PLAN_PLAN_H

#include <stdbool.h>
#include <stdint.h>

#define MAX_LEVELS 6
#define MAX_STEPS (2 * MAX_LEVELS + 1)

/* A lane serves one step at each end, so stages that overlap use different channels. */
enum lane_class { LANES_UP, LANES_DOWN, LANES_PAIR, LANE_CLASS_COUNT };

/* The slots of a lane that copy engines fill. */
#define CE_DEPTH 2

/* What a side means at this rank's own place in the team. */
enum self_mode { SELF_LANE, SELF_BUFFER, SELF_NOTHING };

struct side {
    uint32_t first, count; /* entries of the roster. With none, the side is the user's buffer */
    uint32_t self;         /* this rank's place among them; it may be past the end */
    uint16_t gap;          /* if not 0, entry first + gap - 1 is passed over and not counted */
    uint8_t lane_class;
    uint8_t own;
    uint8_t routed; /* item i involves only member i % count, instead of all */
};

/* Item i is part first_part + i * part_stride. */
struct part_range {
    uint32_t first_part, part_stride, items;
};

struct step {
    struct side from, to;
    struct part_range parts;
    uint8_t reduces; /* reduces `from` in order, instead of copying */
    uint8_t scales;  /* the sources are the ranks' inputs, which a pre-multiplied sum scales */
    uint8_t divides; /* an average is scaled here */
    uint8_t follows; /* each move waits for the first step's, whose input it overwrites */
};

/* Where a part lies in a buffer. */
struct extent {
    uint64_t offset, bytes;
};

#define NO_PART_RANK UINT32_MAX

struct plan {
    /* Parts lie one after another, and the last may be short or empty. If they are listed instead,
     * `part_bytes` is the largest. */
    uint64_t message_bytes, part_bytes;
    uint64_t input_origin, output_origin; /* where the buffers start within the message */
    uint32_t extent_count;                /* 0 unless the parts are listed */
    uint32_t output_list;                 /* where the output's extents start; it may be 0 */
    uint32_t step_count;
    uint8_t has_part_ranks; /* the steps name parts by the roster's seats */
    uint8_t is_symmetric;   /* all ranks trade with all, in the same steps; see direct.h */
    uint8_t is_round_trip;  /* within a team, only these use both channels from a rank to a peer */
    struct step steps[MAX_STEPS];
};

/* Leaves out a step that would do nothing. */
void plan_add_step(struct plan *plan, const struct step *step);

#endif
