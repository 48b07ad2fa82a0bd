/* Puts the steps of bells.h on a stream. After a failure it does nothing until track_end(). */
#ifndef COLLECTIVES_GPU_COPY_ENGINE_STREAM_OPS_H
#define COLLECTIVES_GPU_COPY_ENGINE_STREAM_OPS_H

#include "collectives/gpu/copy_engine/state.h"

struct track {
    struct engine *engine;
    CUstream stream;
    CUresult result;

    /* Writes and waits that follow each other go to the driver together. */
    uint32_t pending_count;
    CUstreamBatchMemOpParams pending[64];
};

/* The same slot in the lanes to or from several peers. */
struct slots {
    uint32_t peers; /* a bit for each */
    uint8_t lane_class, slot;
    bool sends;
};

void track_begin(struct engine *engine, struct track *track);
chorale_status track_end(struct track *track);

char *track_slot(const struct track *track, struct slots slots, uint32_t peer);

/* S1 or R1, and S2 or R2. */
void track_claim(struct track *track, struct slots slots);
void track_hand_over(struct track *track, struct slots slots);

void track_copy(struct track *track, const void *from, uint64_t bytes, void *to);
void track_write(struct track *track, uint64_t *to, uint64_t value);
void track_reduce(struct track *track, struct reduce_args *args);

/* Arguments that have no marks yet. */
void track_start_marks(const struct track *track, struct operands operands, struct mark_args *args);
void track_add_mark(const struct track *track, struct slots slots, uint32_t peer,
                    uint64_t part_bytes, struct mark_args *args);

/* C1, and C2 with C3. */
void track_stamp(struct track *track, struct mark_args *args);
void track_check(struct track *track, struct mark_args *args);

/* A4. */
void track_await_health(struct track *track);

/* Silences this rank's doorbell, and first waits for it if told to. */
void track_answer_doorbell(struct track *track, bool waits);

#endif
