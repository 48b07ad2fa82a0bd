/* What an executor asks of its links. */
#ifndef TRANSPORTS_CORE_LINK_NEEDS_H
#define TRANSPORTS_CORE_LINK_NEEDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Two ranks may have a network link of each kind. The kinds differ only in the size of their boxes,
 * so that a peer takes no more memory than its traffic needs. The last is for the self-test. */
#define NET_LINK_KINDS 8
#define SELF_TEST_LINK (NET_LINK_KINDS - 1)

struct net_box_needs {
    size_t bytes;              /* 0 if the kind is not used */
    uint32_t slots;            /* in one inbox */
    uint32_t max_held_credits; /* that may wait for data to travel with */
    uint32_t write_stride;     /* between its slots, if RDMA writes may go ahead of their pieces */
    bool stays_in_host_memory; /* where a proxy sets the semaphores, even if it can reach a GPU's */
};

/* What a rank requires of its links. A box is an inbox or an outbox. */
struct link_needs {
    size_t box_bytes; /* of a mapped link */
    struct net_box_needs net_boxes[NET_LINK_KINDS];
    size_t shared_slots_bytes; /* that each rank exposes to all its mapped peers; may be 0 */
    bool wants_copy_engines;

    /* The network of a rank's channels is separate from that of its collectives. Its boxes are in
     * host memory, and the channel proxy makes all its progress. */
    bool is_for_channels;

    bool is_tested_first; /* until net_pass_self_test(), a broken link does not fail the job */
};

#endif
