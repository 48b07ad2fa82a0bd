/* A rail: one RDMA port, with the resources that its queue pairs share. */
#ifndef TRANSPORTS_IB_RAIL_H
#define TRANSPORTS_IB_RAIL_H

#include "transports/core/net_conn.h"
#include "transports/ib/ports.h"

/* Whether a port's write may pass its earlier ones on PCIe. Many hosts need that for full speed. */
enum pcie_order { ORDER_STRICT, ORDER_RELAXED };

#define MAX_MESSAGE_BYTES 384
#define RECV_DEPTH 1024 /* when all receives are used up, the senders' NICs retry */

#define RETRY_FOR_EVER 7 /* for a receiver that is not ready, and on some devices for any retry */

struct rail {
    struct port port;
    const struct settings *settings;
    struct ibv_pd *pd;
    struct ibv_cq *send_cq;
    uint32_t capacity, in_flight; /* requests, any of which may complete with an error */
    uint32_t max_message_bytes;   /* that the device sends as inline data */

    struct recv_queue *recv_queue; /* creates the next two */
    struct ibv_srq *srq;
    struct ibv_cq *recv_cq;
    /* Once this has grown by RECV_DEPTH, all that was in `recv_cq` before has been taken. */
    uint64_t drained;

    bool has_passed_self_test;
    bool is_down;           /* by the port's latest event */
    const char *last_event; /* of the port, or NULL */
    bool has_failed;        /* for good */
    char failure[128];
};

/* What the other end needs to connect to a queue pair. Sent as plain bytes. */
struct qp_info {
    union ibv_gid gid;
    uint32_t qp_number, first_psn;
    uint32_t max_write_bytes;
    uint32_t ece_vendor, ece_options; /* 0 if the device has no ECE */
    uint16_t lid;
    uint8_t mtu, is_ethernet, max_reads;
};

struct qp_shape {
    struct ibv_cq *completions;
    uint32_t length, inline_bytes;
    void *owner; /* its qp_context */
};

/* How long a queue pair waits for an acknowledgement. */
struct ack_policy {
    uint8_t timeout_code, retries;
    uint64_t deadline_ns; /* by which the device should have given up */
};

struct ack_policy ack_policy_of(uint64_t timeout_ns, uint64_t retries);

static inline bool rail_is_up(const struct rail *rail)
{
    return !rail->is_down && !rail->has_failed;
}

/* The rail's port must be open. The rail must be closed even on failure. */
chorale_status rail_open(const struct settings *settings, struct rail *rail);
void rail_close(struct rail *rail);

/* Registers memory by its dma-buf if that is not -1 and works, and otherwise by its address. */
chorale_status rail_register(const struct rail *rail, struct box_memory memory, size_t bytes,
                             enum pcie_order order, struct ibv_mr **out);

/* *out may be set, and must then be destroyed, even on failure. */
chorale_status rail_create_qp(const struct rail *rail, struct qp_shape shape, struct ibv_qp **out,
                              struct qp_info *info);

/* After CHORALE_ERR_TIMEOUT, which comes from resolving the address, it may be called again. */
chorale_status rail_connect_qp(const struct rail *rail, struct ibv_qp *qp, struct ack_policy acks,
                               const struct qp_info *own, const struct qp_info *remote);

/* Moves a queue pair to the error state. */
void rail_stop_qp(struct ibv_qp *qp);

#endif
