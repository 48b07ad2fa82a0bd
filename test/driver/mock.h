/* A stand-in for libcuda.so.1 with eight GPUs. It runs no kernel. It keeps track of which GPU every
 * context, stream, event, function and address belongs to, and notes a flaw when they are mixed up,
 * or when a kernel gets an address that its GPU cannot reach.
 *
 * CUDA_VISIBLE_DEVICES may list the GPUs by number. If MOCK_NO_PEER_ACCESS is set, none reaches
 * another's memory. The host cannot read device memory. */
#ifndef TEST_DRIVER_MOCK_H
#define TEST_DRIVER_MOCK_H

#include <cuda.h>
#include <stdbool.h>

#define MOCK_GPUS 8

/* The first flaw, or "". */
const char *mock_first_error(void);

/* The kernels launched on a visible GPU. */
int mock_launches(int ordinal);

/* Mappings, streams, events and holds on contexts that have not been released. */
int mock_live_objects(void);

/* The same, once another thread has had up to five seconds to release them. */
int mock_leaked_objects(void);

/* After so many more allocations on a visible GPU, it has no more memory. */
void mock_limit_allocations(int ordinal, int allocations);

/* ---- Between the double's own files ---- */

struct CUctx_st {
    int ordinal, physical; /* the card is the same in every process */
    unsigned peers;        /* a bit for each ordinal whose plain allocations it may reach */
    int launches;
};

/* Also returns the failure. */
CUresult mock_error(const char *function, const char *message);

CUcontext mock_current(void);
CUcontext mock_context(int ordinal);
bool mock_has_peer_access(void);
void mock_count(int change);

/* Whether the stream may be used now. */
CUresult mock_check_stream(const char *function, CUstream stream);

/* Whether the current GPU reaches every address among these bytes, and in the tables of its own
 * that they point to. */
CUresult mock_check_addresses(const void *arguments, size_t bytes);

#define NEED_CONTEXT() \
    do { \
        if (!mock_current()) \
            return mock_error(__func__, "no context is current"); \
    } while (0)

#endif
