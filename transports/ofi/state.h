/* The ofi transport, for EFA, Slingshot and whatever else libfabric drives.
 *
 * It assumes no order between any two operations, since EFA keeps none:
 *
 *   O1 The sender writes a frame's bytes on one of its rails, and sends the frame in a message on
 *      the first. A small frame between boxes in host memory carries its bytes there instead.
 *   O2 The write's remote CQ data names the link and the semaphore, and the receiver waits for both
 *      it and the frame. Without such data, the sender holds the frame back until the write has
 *      been delivered, which costs a round trip.
 *   O3 The receiver drops a credit that a later one has overtaken.
 *   O4 If the inbox is in GPU memory, the receiver reads from it through the frame's rail. Delivery
 *      does not show that a kernel can see the bytes, but that read's completion does.
 *   O5 The receiver sets the semaphore: in GPU memory by a write to itself, with at most one in
 *      flight for each semaphore. No step makes a CUDA call. */
#ifndef TRANSPORTS_OFI_STATE_H
#define TRANSPORTS_OFI_STATE_H

#include <sys/queue.h>

#include "transports/core/net_conn.h"
#include "transports/ofi/domains.h"
#include "transports/ofi/rail.h"

#define OFI_MESSAGE_BYTES (8 * KIB) /* one packet of EFA */

/* Remote CQ data has 32 bits: the link's number, and below it the semaphore's. */
#define OFI_SEMAPHORE_BITS 9
#define MAX_OFI_SEMAPHORES (1u << OFI_SEMAPHORE_BITS)
#define OFI_NO_SEMAPHORE MAX_OFI_SEMAPHORES

/* A message is a list of these. Inline bytes follow their record, padded to a multiple of 8. */
struct ofi_record {
    struct frame frame;
    uint16_t rail; /* of its write */
    uint16_t is_inline;
    uint32_t semaphore; /* in its write's remote CQ data, or OFI_NO_SEMAPHORE */
};

enum ofi_op_kind { OFI_WRITE, OFI_SEND, OFI_RECEIVE, OFI_FLUSH, OFI_SIGNAL };

struct ofi_op {
    struct fi_context2 context; /* the provider's; first, so that a completion points to the op */
    enum ofi_op_kind kind;
    uint16_t rail;
    uint32_t semaphore;    /* of a write, as in its record */
    struct net_conn *conn; /* NULL for a receive */
    struct frame frame;    /* unless it is a message */
    uint32_t bytes;        /* of a message, or that a write has posted */
    uint32_t data_frames;  /* that count as partly sent until it is posted */
    struct ofi_op_pool *pool;
    const struct ofi_region *regions; /* of `buffer`, by rail */
    STAILQ_ENTRY(ofi_op) link;
    _Alignas(8) char buffer[];
};

STAILQ_HEAD(ofi_op_list, ofi_op);

/* It grows on demand, since operations to a peer that has stopped must not starve the others. */
struct ofi_op_pool {
    size_t buffer_bytes;
    struct ofi_op_list free;
    struct ofi_op_chunk *chunks;
};

struct ofi_peer {
    uint32_t rail_count; /* that both ends have; 0 until a link has joined */
    fi_addr_t addresses[MAX_OFI_RAILS];
};

struct ofi {
    struct net_context *ctx;
    struct domain_choice domains;
    struct ofi_rail rails[MAX_OFI_RAILS]; /* one for each domain */
    struct ofi_op_pool messages, rma_ops;
    struct ofi_op_list deferred;  /* for which a provider had no room */
    struct box_pool trial_memory; /* on the GPU; registered, and so kept until the end */
    bool has_cq_data;
    struct ofi_peer *peers; /* by rank */
};

/* A link numbers its semaphores as it meets them. Each entry has one of each of these kinds. */
struct ofi_semaphores {
    uint64_t written_offset; /* at the peer; this end numbers those that it writes bytes for */

    /* By the peer's numbers, for O2. */
    struct ofi_arrival {
        struct ofi_record latest;
        uint32_t records, writes;
    } arrival;

    /* The latest value that a credit has for GPU memory, for O3 and O5. */
    struct ofi_credit {
        uint64_t offset, value;
        bool is_in_flight;
    } credit;
};

struct ofi_conn {
    struct ofi_region regions[MAX_OFI_RAILS]; /* of both boxes */
    struct ofi_target targets[MAX_OFI_RAILS]; /* the peer's inbox */
    bool may_inline;
    uint32_t next_rail;
    uint32_t writes;      /* that have not completed */
    uint32_t messages;    /* that are ended, and have not completed */
    uint32_t unposted;    /* of those */
    struct ofi_op *draft; /* the message that is being filled, or NULL */
    uint32_t written_count, credit_count;
    struct ofi_semaphores semaphores[]; /* `queue_length` of them */
};

/* A call need not wait for its posted messages, as the proxy sees them through. */
static inline void ofi_conn_count_in_flight(struct net_conn *conn)
{
    const struct ofi_conn *state = conn->state;
    conn->in_flight = state->writes + state->unposted + (state->draft != NULL);
}

#endif
