/* A rank's posted links, all on one transport. Whichever thread holds the network drives it: a CPU
 * rank during its calls, and otherwise the proxy. */
#ifndef TRANSPORTS_CORE_NET_H
#define TRANSPORTS_CORE_NET_H

#include <chorale/device/detail/fifo.h>

#include "transports/core/carrier.h"
#include "transports/core/transport.h"

/* What the lanes ask of each link. */
struct link_needs {
    size_t box_bytes;
    size_t slots;              /* in one inbox */
    uint32_t least_depth;      /* of any lane */
    size_t shared_slots_bytes; /* that each rank shows to all its mapped links; may be 0 */
    bool wants_copy_engines;

    /* Such a network is apart from the lanes' own. Its boxes are in host memory, and it has no
     * proxy: its user drives it all the time. */
    bool is_for_channels;
};

struct net;

/* Until net_pass_self_test(), a link that breaks does not fail the job. *out may be set, and must
 * then be closed, even on failure. */
chorale_status net_open(const struct transport *transport, struct job *job,
                        const struct device *device, const struct carrier_ref *carrier_ref,
                        const struct link_needs *needs, struct net **out);
void net_pass_self_test(struct net *net);

/* NULL is accepted. */
void net_close(struct net *net);

/* Makes the link if this is its first use. It does not wait for the peer, and notices may be posted
 * at once. Any thread may call it. */
chorale_status net_link(struct net *net, uint32_t peer, struct chorale_link *link);

/* As in " over mlx5_0:1", or empty. */
const char *net_route(const struct net *net);

/* Has the proxy drain a FIFO for kernels, and poll without rest. Fills in the FIFO's memory. */
chorale_status net_open_fifo(struct net *net, uint64_t first_ticket, struct chorale_fifo *fifo);

/* ---- The rest is for the thread that holds it ---- */

void net_lock(struct net *net);
void net_unlock(struct net *net);

/* Releases it, but keeps the proxy off until the next release. That is for work that diverts: after
 * a failure, its memory is the user's again at once. */
void net_unlock_paused(struct net *net);

/* The next progress sends what is posted. */
void net_post(struct net *net, const struct chorale_notice *notice);
struct chorale_host_sink net_host_sink(struct net *net);

/* Sends and receives what it can without waiting. Returns whether anything moved. */
bool net_progress(struct net *net);

/* A peer that has yet to get what was posted, or NO_PEER. Unless `closing`, it is enough that this
 * takes no more progress. */
#define NO_PEER UINT32_MAX
uint32_t net_find_unflushed(struct net *net, bool closing);

/* Fails with the trouble of a link that has broken, if there is one. */
chorale_status net_check(const struct net *net);

#endif
