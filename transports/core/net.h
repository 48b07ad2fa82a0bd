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
    size_t slots;         /* in one inbox */
    uint32_t least_depth; /* of any lane */
    size_t board_bytes;   /* that each rank shows to all its mapped links; may be 0 */
    bool wants_engines;

    /* Such a network is apart from the lanes' own. Its boxes are in host memory, and it has no
     * proxy: its user drives it all the time. */
    bool is_for_channels;
};

struct network;

/* Until network_pass_trial(), a link that breaks does not fail the job. *out may be set, and must
 * then be closed, even on failure. */
chorale_status network_open(const struct transport *transport, struct job *job,
                            const struct device *device, const struct carriage *carriage,
                            const struct link_needs *needs, struct network **out);
void network_pass_trial(struct network *network);

/* NULL is accepted. */
void network_close(struct network *network);

/* Makes the link if this is its first use. It does not wait for the peer, and notices may be posted
 * at once. Any thread may call it. */
chorale_status network_link(struct network *network, uint32_t peer, struct chorale_link *link);

/* As in " over mlx5_0:1", or empty. */
const char *network_route(const struct network *network);

/* Has the proxy drain a FIFO for kernels, and poll without rest. Fills in the FIFO's memory. */
chorale_status network_open_fifo(struct network *network, uint64_t first_ticket,
                                 struct chorale_fifo *fifo);

/* ---- The rest is for the thread that holds it ---- */

void network_hold(struct network *network);
void network_release(struct network *network);

/* Releases it, but keeps the proxy off until the next release. That is for work that diverts: after
 * a failure, its memory is the user's again at once. */
void network_set_aside(struct network *network);

/* The next progress sends what is posted. */
void network_post(struct network *network, const struct chorale_notice *notice);
struct chorale_poster network_poster(struct network *network);

/* Sends and receives what it can without waiting. Returns whether anything moved. */
bool network_progress(struct network *network);

/* A peer that has yet to get what was posted, or NO_PEER. Unless `closing`, it is enough that this
 * takes no more progress. */
#define NO_PEER UINT32_MAX
uint32_t network_find_unflushed(struct network *network, bool closing);

/* Fails with the trouble of a link that has broken, if there is one. */
chorale_status network_check(const struct network *network);

#endif
