/* A network: a rank's links to the peers whose memory it does not map, all on one transport.
 *
 * Whichever thread holds the network's lock makes progress on it. A CPU rank does so itself during
 * a call, and between calls its device's proxy thread sets up links and receives for it. For a GPU
 * rank the proxy does everything, and also posts the kernels' notices. */
#ifndef TRANSPORTS_CORE_NET_H
#define TRANSPORTS_CORE_NET_H

#include <chorale/device/detail/fifo.h>

#include "transports/core/carrier.h"
#include "transports/core/launch_mark.h"
#include "transports/core/transport.h"

/* Two ranks may have a network link of each kind. The kinds differ only in the size of their boxes,
 * so that a peer takes no more memory than its traffic needs. The last is for the self-test. */
#define NET_LINK_KINDS 8
#define SELF_TEST_LINK (NET_LINK_KINDS - 1)

struct net_box_needs {
    size_t bytes;              /* 0 if the kind is not used */
    uint32_t slots;            /* in one inbox */
    uint32_t max_held_credits; /* that may wait for data to travel with */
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

struct net;

/* *out may be set, and must then be closed, even on failure. */
chorale_status net_open(const struct transport *transport, struct job *job,
                        const struct device *device, const struct carrier_ref *carrier_ref,
                        const struct link_needs *needs, struct net **out);
void net_pass_self_test(struct net *net);

/* NULL is accepted. */
void net_close(struct net *net);

/* Returns a link to a peer, creating it on first use. Does not wait for the peer, and notices may
 * be posted at once. Any thread may call this. */
chorale_status net_link(struct net *net, uint32_t peer, uint32_t kind, struct chorale_link *link);

/* The route for the log, as in " over mlx5_0:1", or an empty string. */
const char *net_route(const struct net *net);

/* Why the network is slower than its hardware allows, or an empty string. */
const char *net_drawback(const struct net *net);

/* Allocates a FIFO for a GPU rank's kernels. The proxy posts the notices that they push. */
chorale_status net_open_fifo(struct net *net, uint64_t first_ticket, struct chorale_fifo *fifo);

/* Keeps the proxy from sleeping for long until the kernel that is launched next has ended. A
 * graph's replays make no host call, so after a capture it never does again. For one thread at a
 * time. */
struct launch_mark net_expect_launch(struct net *net, bool is_captured);

/* ---- The functions after net_lock() need the lock ---- */

void net_lock(struct net *net);
void net_unlock(struct net *net);

/* Unlocks, but keeps the proxy paused until the next unlock. Used while I/O points into user
 * buffers, which the proxy must not touch after a failed call returns. */
void net_unlock_paused(struct net *net);

/* Queues a notice, which the next net_progress() sends. */
void net_post(struct net *net, const struct chorale_notice *notice);
struct chorale_host_sink net_host_sink(struct net *net);

/* Sends and receives without waiting. Returns whether anything moved. */
bool net_progress(struct net *net);

/* Returns a peer for which something posted is still pending, or NO_PEER. Unless `closing`, data
 * counts as sent once it needs no further net_progress(). */
#define NO_PEER UINT32_MAX
uint32_t net_find_unflushed(struct net *net, bool closing);

/* Fails with the error of a broken link, if there is one. */
chorale_status net_check(const struct net *net);

#endif
