/* A rail is one port, with what its queue pairs share. */
#ifndef TRANSPORTS_IB_RAIL_H
#define TRANSPORTS_IB_RAIL_H

#include "transports/core/net_conn.h"
#include "transports/ib/ports.h"

#define SEND_QUEUE_LENGTH 256

struct rail {
    struct port port;
    const struct settings *settings;
    struct ibv_pd *domain;
    struct ibv_cq *sent;
    uint32_t capacity, in_flight; /* requests, any of which may complete with an error */

    struct landing *landing; /* it makes the next two */
    struct ibv_srq *receives;
    struct ibv_cq *received;
};

/* What the other end of a queue pair must know. It travels as plain bytes. */
struct terminal {
    union ibv_gid gid;
    uint32_t queue_pair, first_packet;
    uint32_t most_bytes; /* in one message */
    uint16_t lid;
    uint8_t mtu, is_ethernet;
};

/* The port is open already. Whatever it returns, the rail may be closed. */
chorale_status rail_open(const struct settings *settings, struct rail *rail);
void rail_close(struct rail *rail);

/* By its dma-buf if that is not -1 and works, and otherwise by its address. */
chorale_status rail_register(const struct rail *rail, void *memory, size_t bytes, int dma_buf,
                             struct ibv_mr **out);

/* *out may be set, and must then be destroyed, even on failure. */
chorale_status rail_create_pair(const struct rail *rail, struct ibv_cq *completions,
                                struct ibv_qp **out, struct terminal *terminal);
chorale_status rail_connect_pair(const struct rail *rail, struct ibv_qp *pair,
                                 const struct terminal *own, const struct terminal *theirs);

#endif
