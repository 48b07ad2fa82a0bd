/* How links cross a rail-only fabric, whose switches join only like ports of different nodes. */
#ifndef TRANSPORTS_CORE_NET_RAILS_H
#define TRANSPORTS_CORE_NET_RAILS_H

#include "bootstrap/job/job.h"

/* Whether the fabric is rail-only, and the two ranks have no rail in common. One of them then
 * borrows its node's ports on the other's rails. Those are far from its GPU, so its boxes are in
 * host memory, and users' memory is not registered there. */
static inline bool net_crosses_rails(const struct job *job, uint32_t peer)
{
    uint64_t own = job->ranks[job->rank].port_bits;
    return own && !(own & job->ranks[peer].port_bits);
}

/* Each rank borrows for about half of such peers, which spreads the load over the rails. */
static inline bool net_borrows_ports(const struct job *job, uint32_t peer)
{
    return net_crosses_rails(job, peer) && (job->rank < peer) == (job->rank + peer) % 2;
}

#endif
