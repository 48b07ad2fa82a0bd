/* A rail: one RDMA port, with the resources that its queue pairs share. */
#ifndef TRANSPORTS_IB_RAIL_H
#define TRANSPORTS_IB_RAIL_H

#include "transports/core/net_conn.h"
#include "transports/ib/ports.h"

/* Whether a port's write may pass its earlier ones on PCIe. Many hosts need that for full speed. */
enum pcie_order { ORDER_STRICT, ORDER_RELAXED };

#define SEND_QUEUE_LENGTH 256

struct rail {
    struct port port;
    const struct settings *settings;
    struct ibv_pd *pd;
    struct ibv_cq *send_cq;
    uint32_t capacity, in_flight; /* requests, any of which may complete with an error */

    struct recv_queue *recv_queue; /* creates the next two */
    struct ibv_srq *srq;
    struct ibv_cq *recv_cq;
};

/* What the other end needs to connect to a queue pair. Sent as plain bytes. */
struct qp_info {
    union ibv_gid gid;
    uint32_t qp_number, first_psn;
    uint32_t max_message_bytes;
    uint16_t lid;
    uint8_t mtu, is_ethernet;
};

/* The rail's port must be open. The rail must be closed even on failure. */
chorale_status rail_open(const struct settings *settings, struct rail *rail);
void rail_close(struct rail *rail);

/* Registers memory by its dma-buf if that is not -1 and works, and otherwise by its address. */
chorale_status rail_register(const struct rail *rail, struct box_memory memory, size_t bytes,
                             enum pcie_order order, struct ibv_mr **out);

/* *out may be set, and must then be destroyed, even on failure. */
chorale_status rail_create_qp(const struct rail *rail, struct ibv_cq *completions,
                              struct ibv_qp **out, struct qp_info *info);
chorale_status rail_connect_qp(const struct rail *rail, struct ibv_qp *qp,
                               const struct qp_info *own, const struct qp_info *remote);

#endif
