/* The fixture of an NCCL application that tests the front. It is compiled against NVIDIA's header,
 * and the front's declarations of what an older one lacks. client_test.sh runs it. */
#ifndef TEST_NCCL_CLIENT_H
#define TEST_NCCL_CLIENT_H

#include <nccl.h>

#define COLLECTIVES_FRONTENDS_NCCL_ABI_H /* NVIDIA's header stands in for it */
#include "collectives/frontends/nccl/newer_abi.h"
#include "test/harness/clock.h"
#include "test/harness/device.h"
#include "test/harness/mpi_driver.h"
#include "test/harness/table.h"

#define MAX_COUNT (1 << 20)

extern struct client {
    int rank, size;
    struct device *device;
    cudaStream_t stream;
    ncclComm_t comm; /* new for each case, which sets it to NULL if it ends it */
    int *in, *out;   /* of MAX_COUNT, from ncclMemAlloc */
} self;

struct client_case {
    const char *name; /* NULL ends a table */
    void (*run)(void);
};

extern const struct client_case call_cases[], comm_cases[], newer_cases[], torch_cases[],
    vllm_cases[], gpu_cases[], gpu_framework_cases[];

bool expect_result(ncclResult_t got, ncclResult_t wanted, const char *what);
#define EXPECT(wanted, call) expect_result(call, wanted, #call)
#define OK(call) EXPECT(ncclSuccess, call)

void expect_last_error(const char *words);

/* Collective. Returns a new id, which the rank `maker` creates. */
ncclUniqueId share_id(int maker);

/* Gives each rank an input of its own, and poisons the output. */
void fill(void);

/* Waits for the streams. `first` is in the output, and the value is that of `rank` from its element
 * `from` on, or the sum over all ranks for EVERY_RANK. */
#define EVERY_RANK (-1)
void expect_output(int first, int count, int rank, int from);
void expect_poison(int first);

/* Polls until the communicator is no longer in progress, and returns its state. */
ncclResult_t await_state(ncclComm_t comm);

/* For a thread: sleeps briefly, and aborts the communicator. */
void *abort_soon(void *comm);

/* Checks the communicator's shape, and that it sums. */
void expect_working(ncclComm_t comm, int rank, int size);

/* Collective over all. Makes and warms up a communicator of `size` ranks from `first` on, as vLLM
 * does. The other ranks get NULL. */
ncclComm_t vllm_join(int first, int size);

/* Collective over all. Suspends each communicator that is not NULL, and then resumes each. */
void vllm_sleep_and_wake(const ncclComm_t *comms, int count);

#endif
