/* Channels: one-sided copies between two ranks, over any transport.
 *
 * Each end shows the other one range of memory. The peer puts into it, gets from it and sets
 * semaphores in it, by offset, with no call from its owner. A semaphore is any aligned uint64_t of
 * that range. It has one writer at a time, and only grows.
 *
 * A signal takes effect after the earlier puts and gets on its channel. Nothing else is ordered,
 * and the host's calls come before a kernel's only after a flush.
 *
 * A channel shares its communicator's fate: a failure ends every wait here, and a wait for a late
 * peer is reported and timed out as a collective's is. Once the peer has closed its end, a put, get
 * or signal is such a failure, and so is a wait for more than it has signalled. No function takes
 * part in a group or a stream. chorale.h explains the tags. Kernels use chorale_device.cuh. */
#ifndef CHORALE_CHANNEL_H
#define CHORALE_CHANNEL_H

#include <stdint.h>

#include "chorale.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct chorale_channel chorale_channel;

/* How data moves. Both ends have the same path. */
typedef enum chorale_channel_path {
    CHORALE_PATH_MAPPED = 0,      /* by the caller's own loads and stores */
    CHORALE_PATH_COPY_ENGINE = 1, /* by a GPU's copy engines */
    CHORALE_PATH_RELAYED = 2      /* by a thread of the library at each end, or by RDMA */
} chorale_channel_path;

/* A flag. If either end gives it, GPU ranks take copy engines in place of the mapped path. */
#define CHORALE_CHANNEL_COPY_ENGINE 1u

/* How many may be open on one communicator. */
#define CHORALE_MAX_CHANNELS 4096

/* Registers the memory and offers it to `peer`, which may be this rank. The n-th channel opened to
 * a peer meets that peer's n-th to this rank. It does not wait for that: the first put, get,
 * signal, flush, description or close does. An open that is refused counts too, if `comm` and
 * `peer` are good: unless the peer's is also refused, both get CHORALE_ERR_MISMATCH later.
 *
 * The memory is of a kind that the communicator takes as a buffer, is aligned to 8 bytes, and must
 * last until the channel is closed. There may be none. The peer may write to it from this call on,
 * so give semaphores their first values before.
 * Blocks: for the network. Threads: one. Owns: gives *channel, borrows memory.
 * Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_channel_open(void *memory, size_t bytes, int peer, unsigned flags,
                                    chorale_comm *comm, chorale_channel **channel);

/* For two processes with no communicator. The server makes an endpoint with chorale_id_create(),
 * hands its bytes to one client by any means, and accepts. Both block until the other has come, and
 * both must be on a GPU or both on the host. `config` may be NULL, and must not be nonblocking.
 * They are refused in a group.
 * Blocks: for the peer. Threads: any. Owns: gives *channel, borrows memory.
 * Errors: USAGE, start-up. */
chorale_status chorale_channel_accept(void *memory, size_t bytes, const chorale_id *endpoint,
                                      unsigned flags, const chorale_config *config,
                                      chorale_channel **channel);
chorale_status chorale_channel_connect(void *memory, size_t bytes, const chorale_id *endpoint,
                                       unsigned flags, const chorale_config *config,
                                       chorale_channel **channel);

/* Flushes the channel and frees it, also if it returns a failure other than CHORALE_ERR_USAGE.
 * After an accept or a connect it is chorale_comm_destroy(). No other thread or kernel may be using
 * it, and the peer's kernels must have finished with this end's memory. Its host calls cannot reach
 * that afterwards. Destroying or aborting a communicator closes its channels too, so to end another
 * thread's wait, revoke it. NULL is accepted.
 * Blocks: for the peer. Threads: one. Owns: frees channel. Errors: USAGE, sticky. */
chorale_status chorale_channel_close(chorale_channel *channel);

/* These two may return before they have finished, and the caller's buffer is theirs until then. It
 * needs no registration. GPU ranks may pass any kind of memory. A caller that is thousands of calls
 * ahead of its channel waits.
 * Blocks: for the opening or a backlog. Threads: any. Owns: borrows buffers.
 * Errors: ARGUMENT, sticky. */
chorale_status chorale_put(chorale_channel *channel, size_t offset, const void *source,
                           size_t bytes);
chorale_status chorale_get(chorale_channel *channel, void *target, size_t offset, size_t bytes);

/* Sets the peer's semaphore at `offset`. It may return before that has happened.
 * Blocks: for the opening or a backlog. Threads: any. Owns: nothing. Errors: ARGUMENT, sticky. */
chorale_status chorale_signal(chorale_channel *channel, size_t offset, uint64_t value);

/* Reads this end's semaphore at `offset`, and waits for no peer. What was put before the signal
 * that set the value can then be read.
 * Blocks: in CUDA. Threads: any. Owns: nothing. Errors: ARGUMENT, sticky. */
chorale_status chorale_poll(chorale_channel *channel, size_t offset, uint64_t *value);

/* Blocks until that would give at least `value`.
 * Blocks: for the signal. Threads: any. Owns: nothing. Errors: ARGUMENT, sticky. */
chorale_status chorale_wait(chorale_channel *channel, size_t offset, uint64_t value);

/* Blocks until the puts, gets and signals so far have taken effect at both ends.
 * Blocks: for the peer. Threads: any. Owns: nothing. Errors: ARGUMENT, sticky. */
chorale_status chorale_flush(chorale_channel *channel);

/* Describes a channel, and stands for it in kernels until it is closed. It may be copied freely. */
typedef struct chorale_channel_handle {
    char *memory;
    char *peer_memory; /* as this rank sees it; NULL unless the path is mapped */
    size_t bytes, peer_bytes;
    int rank, peer;
    chorale_channel_path path;

    /* The library's. The spare words serve paths on which a kernel drives the NIC. */
    unsigned index;
    const struct chorale_hub *hub;
    uint64_t spare[9];
} chorale_channel_handle;

/* Blocks: for the opening. Threads: any. Owns: nothing. Errors: ARGUMENT, sticky. */
chorale_status chorale_channel_describe(chorale_channel *channel, chorale_channel_handle *handle);

/* The channel's communicator, to query or revoke. After an accept or a connect it has the server as
 * rank 0 and the client as rank 1, and ends with the channel.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT. */
chorale_status chorale_channel_comm(const chorale_channel *channel, chorale_comm **comm);

/* Collective. Gives an address that stands for this range of every rank at once, for the functions
 * of chorale::multimem. That needs the nvls transport, and memory that all ranks have registered
 * alike. Otherwise *all is NULL on every rank, which is no failure. The address lasts as long as
 * all the registrations do.
 * Blocks: for all ranks. Threads: one. Owns: nothing. Errors: ARGUMENT, sticky. */
chorale_status chorale_multicast_pointer(void *memory, size_t bytes, chorale_comm *comm,
                                         void **all);

#ifdef __cplusplus
}
#endif

#endif
