/* How the two ends of a channel come to agree on its path. Only the first step is the caller's.
 *
 *   O1 Mail the peer an offer, with a deed to the memory if the link allows one. The first offer to
 *      a near peer also carries the tie's inbox.
 *   O2 Take the peer's offer, link the tie if it is the first, and try to map the memory.
 *   O3 If the link allows mapping, send an answer through the tie that says whether it worked.
 *
 * An end is open once it has done these and has had any answer. The path is relayed unless both
 * have mapped. An offer shows that its sender's end exists, so nothing can arrive too early.
 *
 * An open that is refused takes up a place, but no number. It is mailed under the next number, and
 * O2 fails the job unless both ends have refused the same places. */
#ifndef TRANSPORTS_CHANNEL_CONNECT_H
#define TRANSPORTS_CHANNEL_CONNECT_H

#include "transports/channel/channel.h"
#include "transports/core/links.h"

/* Makes what the tie needs before its first offer. *inbox_fd is for that, and -1 if the peer is
 * far. *network is opened for the first that is. */
chorale_status opening_prepare(const struct links *links, struct relay *relay, struct net **net,
                               int *inbox_fd);

/* O1. It may block, and needs no lock. */
chorale_status opening_offer(const struct links *links, const chorale_channel *channel,
                             int inbox_fd);

/* Tells the peer that the open at `place` was refused. It may block, and needs no lock. */
void opening_refuse(const struct relay *relay, uint64_t place);

/* The rest, as far as it goes without waiting. Returns whether it took a step. */
bool opening_advance(const struct links *links, struct net *net, chorale_channel *channel);

/* For a peer on another node, as exposure.h says. The first may block, and needs no lock. */
void opening_message_closing(const chorale_channel *channel);
void opening_take_closings(const struct relay *relay);

/* These may wait for this rank's kernels. */
void opening_undo(const struct links *links, chorale_channel *channel);
void opening_undo_relay(struct relay *relay);

#endif
