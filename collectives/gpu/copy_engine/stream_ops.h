/* Puts the steps of flags.h on a stream. After a driver error the functions do nothing, and
 * stream_ops_end() returns the error. */
#ifndef COLLECTIVES_GPU_COPY_ENGINE_STREAM_OPS_H
#define COLLECTIVES_GPU_COPY_ENGINE_STREAM_OPS_H

#include "collectives/gpu/copy_engine/state.h"

struct stream_ops {
    struct ce_executor *ce;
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

void stream_ops_begin(struct ce_executor *ce, struct stream_ops *ops);
chorale_status stream_ops_end(struct stream_ops *ops);

char *stream_ops_slot(const struct stream_ops *ops, struct slots slots, uint32_t peer);

/* Acquiring is S1 or R1, and releasing is S2 or R2. */
void stream_ops_acquire(struct stream_ops *ops, struct slots slots);
void stream_ops_release(struct stream_ops *ops, struct slots slots);

void stream_ops_copy(struct stream_ops *ops, const void *from, uint64_t bytes, void *to);
void stream_ops_write(struct stream_ops *ops, uint64_t *to, uint64_t value);
void stream_ops_reduce(struct stream_ops *ops, struct reduce_args *args);

/* These build the arguments of the signature kernels: first with no lanes, then lane by lane. */
void stream_ops_init_signatures(const struct stream_ops *ops, struct operands operands,
                                struct signature_args *args);
void stream_ops_add_signature(const struct stream_ops *ops, struct slots slots, uint32_t peer,
                              uint64_t part_bytes, struct signature_args *args);

/* Signing is C1, and checking is C2 and C3. */
void stream_ops_sign(struct stream_ops *ops, struct signature_args *args);
void stream_ops_check(struct stream_ops *ops, struct signature_args *args);

/* A4. */
void stream_ops_await_valid(struct stream_ops *ops);

/* Clears this rank's doorbell. With `waits`, the stream first waits for it to ring. */
void stream_ops_clear_doorbell(struct stream_ops *ops, bool waits);

#endif
