/* A stand-in for libcuda.so.1 with eight GPUs. It runs no kernel. It keeps track of which GPU every
 * context, stream, event, function and address belongs to, and notes a flaw when they are mixed up,
 * or when a kernel gets an address that its GPU cannot reach.
 *
 * CUDA_VISIBLE_DEVICES may list the GPUs by number. If DOUBLE_NO_PEER_ACCESS is set, none reaches
 * another's memory. The host cannot read device memory. */
#ifndef TEST_DRIVER_DOUBLE_H
#define TEST_DRIVER_DOUBLE_H

#include <cuda.h>
#include <stdbool.h>

#define DOUBLE_GPUS 8

/* The first flaw, or "". */
const char *double_flaw(void);

/* The kernels launched on a visible GPU. */
int double_launches(int ordinal);

/* Mappings, streams, events and holds on contexts that have not been released. */
int double_live_objects(void);

/* The same, once another thread has had up to five seconds to release them. */
int double_lasting_objects(void);

/* After so many more allocations on a visible GPU, it has no more memory. */
void double_starve(int ordinal, int supply);

/* ---- Between the double's own files ---- */

struct CUctx_st {
    int ordinal, card; /* the card is the same in every process */
    unsigned peers;    /* a bit for each ordinal whose plain allocations it may reach */
    int launches;
};

/* Also returns the failure. */
CUresult double_complain(const char *function, const char *flaw);

CUcontext double_current(void);
CUcontext double_context(int ordinal);
bool double_has_peer_access(void);
void double_count(int change);

/* Whether the stream may be used now. */
CUresult double_check_stream(const char *function, CUstream stream);

/* Whether the current GPU reaches every address among these bytes, and in the tables of its own
 * that they point to. */
CUresult double_check_addresses(const void *arguments, size_t bytes);

#define NEED_CONTEXT() \
    do { \
        if (!double_current()) \
            return double_complain(__func__, "no context is current"); \
    } while (0)

#endif
