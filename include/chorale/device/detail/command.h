/* Commands from a kernel to the host, for a channel that the kernel cannot serve by loads and
 * stores. They go through a FIFO of their own, which the channel proxy thread drains. Users'
 * kernels are compiled against this layout, so it must not change. */
#ifndef CHORALE_DEVICE_DETAIL_COMMAND_H
#define CHORALE_DEVICE_DETAIL_COMMAND_H

#include "fifo.h"
#include <chorale_channel.h>

#define CHORALE_COPY_QUEUES 4

/* CHORALE_COMMAND_NOTICE is a chorale_notice within this end's memory. It is delivered to the same
 * offset in the peer's. */
enum chorale_command_kind {
    CHORALE_COMMAND_NOTICE,
    CHORALE_COMMAND_PUT,
    CHORALE_COMMAND_GET,
    CHORALE_COMMAND_SIGNAL,
    CHORALE_COMMAND_FLUSH,

    /* Usage errors, for the host to describe. */
    CHORALE_COMMAND_OUT_OF_RANGE, /* the operand is the copy's size */
    CHORALE_COMMAND_MISMATCH /* of a tile: the operand and the offset are the two ends' sizes */
};

/* A command has the size of a chorale_notice, and takes its place in a FIFO entry. */
struct chorale_command {
    uint64_t operand; /* the buffer's address, or a signal's value */
    uint64_t offset;
    uint32_t bytes;
    uint32_t route;
};

/* `route` has the channel's index from bit 0, then these fields. A notice's route is just the
 * index. */
enum { CHORALE_ROUTE_QUEUE_SHIFT = 24, CHORALE_ROUTE_KIND_SHIFT = 28 };

/* The channel proxy's status, in pinned memory. The host sets all but `stall`. */
struct chorale_hub_status {
    uint64_t has_failed;
    uint64_t stall; /* from a kernel that has waited long: milliseconds << 32 | peer */
    uint64_t flushed[CHORALE_MAX_CHANNELS]; /* one past the ticket of the last flush that is over */
};

/* Whether the peer has closed its end. A handle's spare[0] is 0, or the address of this state as a
 * uint64_t in pinned memory. The host releases CLOSED after all that the peer has sent. A kernel
 * that acquires CLOSED, and still finds its wait unmet, sets AWAITED so that the host fails the
 * communicator. */
enum chorale_peer_state { CHORALE_PEER_OPEN, CHORALE_PEER_CLOSED, CHORALE_PEER_AWAITED };

/* Where kernels post a relayed channel's requests to the NIC themselves, a handle's spare words
 * hold the chorale_nic_route between the two ends' memory. Otherwise the first of them is 0. */
enum {
    CHORALE_SPARE_NIC_QUEUE = 1,
    CHORALE_SPARE_PEER_START,
    CHORALE_SPARE_KEYS /* peer's << 32 */
};

/* What a kernel needs to reach the channel proxy, in GPU memory. */
struct chorale_hub {
    struct chorale_fifo fifo;
    struct chorale_hub_status *status;
};

#endif
