/* Where the network has RDMA, a relay's data need not pass through its slots. The sender has the
 * NIC write it straight to its place, ahead of a piece that holds only the header. So the relay's
 * order and credits stay as they are. A get is such a write by the target.
 *
 * Each end registers the channel's memory when it opens, and a CPU rank registers any other large
 * buffer for one operation. Deregistering revokes the keys: after that the NIC neither writes the
 * memory, nor sends what its owner has since stored there. */
#ifndef TRANSPORTS_CHANNEL_RDMA_H
#define TRANSPORTS_CHANNEL_RDMA_H

#include "transports/channel/channel.h"
#include "transports/core/net.h"

/* A buffer that is registered for one operation. */
struct buffer_region {
    struct net_region region;
    bool is_in_use;      /* the operation has not ended */
    uint64_t last_piece; /* which must be credited first */
    SLIST_ENTRY(buffer_region) link;
};

/* A relay's state. Starts zeroed. */
struct rdma {
    struct net *net; /* NULL if the link is mapped */
    SLIST_HEAD(, buffer_region) buffers;
};

/* Fails with the reason if the channel's data has to pass through the slots. */
chorale_status rdma_register_channel(const struct rdma *rdma, chorale_channel *channel);

/* Lets kernels post the channel's requests to the NIC, if the network and both ends' keys allow. */
void rdma_offer_nic(const struct rdma *rdma, const struct chorale_link *link,
                    chorale_channel *channel);

/* The count of the requests that kernels have posted to the channel's queue, and whether so many
 * have completed. The host's signals and flushes come after those of kernels that have ended. */
uint64_t rdma_kernel_posts(const chorale_channel *channel);
bool rdma_has_completed(const chorale_channel *channel, uint64_t posts);

/* Decides whether a put or a get is written, and if so sets its `is_written`. */
void rdma_prepare_op(struct rdma *rdma, bool is_gpu_rank, struct channel_op *op);

/* The region of a written operation's buffer. */
static inline const struct net_region *rdma_region_of(const struct channel_op *op)
{
    return op->own_region ? &op->own_region->region : &op->channel->region;
}

/* For an operation that has left the relay, with the count of the pieces up to its last. */
void rdma_end_op(const struct channel_op *op, uint64_t pieces);

/* Deregisters the buffers of ended operations whose pieces are among those `credited`. */
void rdma_release_buffers(struct rdma *rdma, uint64_t credited);

/* Deregisters all buffers. No operation may go on afterwards. */
void rdma_revoke_buffers(struct rdma *rdma);

#endif
