/* GPU ranks that one thread drives, each with a stream, a buffer, and a model of what that buffer
 * should hold. Calls are queued on regions of the buffers, and ranks_check() runs them all. */
#ifndef TEST_KERNELS_RANKS_H
#define TEST_KERNELS_RANKS_H

#include <chorale.h>
#include <criterion/criterion.h>

#include "test/driver/launches.h"

#define MAX_RANKS 72
#define BUFFER_BYTES ((size_t)2 << 20)
#define GUARD_BYTES 256

/* For a suite. It ends only a kernel that spins with no memory access; other waits have bounds. */
#define TEST_SECONDS 180

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define ASSERT_OK(call) cr_assert_eq(call, CHORALE_OK, "%s: %s", #call, chorale_last_error())

/* The kernel that the settings steer calls to. The later ones turn packets off. */
enum path { PACKETS, INTRANODE, PIPELINE };

struct setup {
    int size;
    enum path path;
    int blocks;             /* 0 for two */
    int ranks_per_node;     /* 0 for all */
    const char *slot_bytes; /* NULL for what suits the path */
    bool uses_ib;           /* between nodes, in place of tcp, with GPUDirect RDMA */
    const char *transports; /* NULL for cuda_ipc and a network */
    bool registers;         /* the buffers, and lets calls of any size go direct */
    bool splits; /* the ranks get a split that has yet to be used, and its parent is destroyed */
    bool shares_a_process; /* and the split knows it */
};

extern struct ranks {
    int size;
    bool is_grid; /* there are several nodes, of the same several ranks each */
    int nodes[MAX_RANKS];
    chorale_comm *comms[MAX_RANKS];
    CUstream streams[MAX_RANKS];
    char *buffers[MAX_RANKS], *expected[MAX_RANKS];
} ranks;

void ranks_join(struct setup setup);

/* The first checks and destroys. The second revokes, expects all kernels to end, and aborts. */
void ranks_leave(void);
void ranks_abort(void);

/* As ncclCommAbort does. The others hear of no failure, so they must find it from their waits. */
void ranks_abort_quietly(int rank);

/* Returns the offset of a poisoned region in all buffers, with guard bytes on both sides. */
__attribute__((format(printf, 2, 3))) size_t ranks_reserve(size_t bytes, const char *purpose, ...);

/* Puts new values into a rank's buffer and into its model. */
void ranks_fill(int rank, size_t offset, size_t count, chorale_type type, chorale_op op);

/* The rank's launches since the last such call must match this extended regular expression. */
void ranks_expect_kernels(int rank, const char *pattern);

/* Runs the rank's kernels to their end, and fails the test if they are deadlocked. */
void ranks_finish(int rank);

/* Runs all kernels for long enough that those which wait leave their fast polling loops. */
void ranks_run_a_while(void);

/* Compares a rank's regions with its model. */
void ranks_compare(int rank);

/* Finishes and compares on all ranks, and frees the regions. */
void ranks_check(void);

/* Runs kernels until the rank's communicator has failed so, with these words in its message. */
void ranks_expect_failure(int rank, chorale_status status, const char *words);

size_t ranks_zero_copies(int rank);

#endif
