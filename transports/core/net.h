/* A network: a rank's links to the peers whose memory it does not map, all on one transport.
 *
 * Whichever thread holds the network's lock makes progress on it. A CPU rank does so itself during
 * a call, and between calls its device's proxy thread sets up links and receives for it. For a GPU
 * rank the proxy does everything, and also posts the kernels' notices. */
#ifndef TRANSPORTS_CORE_NET_H
#define TRANSPORTS_CORE_NET_H

#include "transports/core/carrier.h"
#include "transports/core/launch_mark.h"
#include "transports/core/link_needs.h"
#include "transports/core/net_create.h"
#include "transports/core/net_memory.h"
#include "transports/core/net_progress.h"
#include "transports/core/transport.h"

/* *out may be set, and must then be closed, even on failure. */
chorale_status net_open(const struct transport *transport, struct job *job,
                        const struct device *device, const struct carrier_ref *carrier_ref,
                        const struct link_needs *needs, struct net **out);
void net_pass_self_test(struct net *net);

/* NULL is accepted. */
void net_close(struct net *net);

/* The route for the log, as in " over mlx5_0:1", or an empty string. */
const char *net_route(const struct net *net);

/* Why the network is slower than its hardware allows, or an empty string. */
const char *net_drawback(const struct net *net);

/* Whether a NIC moves the data, and not the proxy. NULL is accepted. */
bool net_is_offloaded(const struct net *net);

/* See struct net_context. 0 if the transport has no ports. */
uint64_t net_port_bits(const struct net *net);

/* Allocates a FIFO for a GPU rank's kernels. The proxy posts the notices that they push,
 * unless the sink gets routes on which they post to the NIC themselves. */
chorale_status net_open_fifo(struct net *net, uint64_t first_ticket,
                             struct chorale_device_sink *sink);

struct net_nic_queue net_nic_queue(const struct net *net, const struct chorale_link *link);

/* Keeps the proxy from sleeping for long until the kernel that is launched next has ended. A
 * graph's replays make no host call, so after a capture it never does again. For one thread at a
 * time. */
struct launch_mark net_expect_launch(struct net *net, bool is_captured);

#endif
