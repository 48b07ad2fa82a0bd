/* How far a running call has written its output, so that the next kernel can work on that part
 * meanwhile. The intranode and multicast kernels can tell this.
 *
 * Writer:  P1 reset the block's counts; fence; let the next kernel start.
 *          P2 finish some slices of a step; fence; store their number.
 * Reader:  P3 acquire all of a block's counts > k; use slice k of that block's tile of any part.
 *
 * Every block of the writer does P1 before the reader starts, so no count is an earlier call's. P1
 * ends only once all peers run, as the reader could take multiprocessors that they need. The writer
 * never waits for the reader, and need not tell of a tile's last slice. */
#ifndef COLLECTIVES_GPU_OUTPUT_PROGRESS_H
#define COLLECTIVES_GPU_OUTPUT_PROGRESS_H

#include <stdint.h>

#define PROGRESS_STEPS 3

struct finished_slices {
    uint64_t of_step[PROGRESS_STEPS];
};

struct output_progress {
    struct finished_slices *blocks; /* NULL if the call does not tell */
    uint64_t part_bytes, tile_bytes;
    uint32_t slice_bytes, workers;
};

#endif
