#include "transports/ib/rail.h"

#include <errno.h>

#define MAX_COMPLETIONS 4096
#define PSN_MODULUS (1u << 24)

/* In the codes of the InfiniBand specification. */
#define RECEIVER_NOT_READY_10_US 1

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

/* No verb gives the limit on inline data, so it is found by trying. */
static uint32_t find_max_message_bytes(const struct rail *rail)
{
    static const uint32_t sizes[] = {MAX_MESSAGE_BYTES, 192, 96, 48};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        struct ibv_qp_init_attr attributes = {.send_cq = rail->send_cq,
                                              .recv_cq = rail->send_cq,
                                              .cap = {.max_send_wr = 1,
                                                      .max_recv_wr = 1,
                                                      .max_send_sge = 1,
                                                      .max_recv_sge = 1,
                                                      .max_inline_data = sizes[i]},
                                              .qp_type = IBV_QPT_RC};
        struct ibv_qp *qp = verbs.ibv_create_qp(rail->pd, &attributes);
        if (qp) {
            verbs.ibv_destroy_qp(qp);
            return sizes[i];
        }
    }
    return sizeof(struct frame);
}

chorale_status rail_open(const struct settings *settings, struct rail *rail)
{
    rail->settings = settings;
    rail->pd = verbs.ibv_alloc_pd(rail->port.context);
    if (!rail->pd)
        return verbs_fail("allocating a protection domain", rail->port.name);
    rail->capacity = (uint32_t)min_u64(MAX_COMPLETIONS, rail->port.max_completions);
    rail->send_cq = verbs.ibv_create_cq(rail->port.context, (int)rail->capacity, NULL, NULL, 0);
    if (!rail->send_cq)
        return verbs_fail("creating a completion queue", rail->port.name);
    rail->max_message_bytes = find_max_message_bytes(rail);
    return CHORALE_OK;
}

void rail_close(struct rail *rail)
{
    if (rail->send_cq)
        verbs.ibv_destroy_cq(rail->send_cq);
    if (rail->pd)
        verbs.ibv_dealloc_pd(rail->pd);
    port_close(&rail->port);
}

chorale_status rail_register(const struct rail *rail, struct box_memory memory, size_t bytes,
                             enum pcie_order order, struct ibv_mr **out)
{
    int access = ACCESS | (order == ORDER_RELAXED ? IBV_ACCESS_RELAXED_ORDERING : 0);
    uintptr_t address = (uintptr_t)memory.address;
    *out = memory.dma_buf < 0 ? NULL
                              : verbs.ibv_reg_dmabuf_mr(rail->pd, memory.dma_buf_offset, bytes,
                                                        address, memory.dma_buf, access);
    if (!*out)
        *out = verbs.ibv_reg_mr_iova2(rail->pd, memory.address, bytes, address, access);
    if (*out)
        return CHORALE_OK;
    int cause = errno;
    char action[64] = "";
    text_append(action, sizeof action, "registering %zu bytes", bytes);
    errno = cause;
    return verbs_fail(action, rail->port.name);
}

static chorale_status modify(const struct rail *rail, struct ibv_qp *qp,
                             struct ibv_qp_attr *attributes, int mask)
{
    int error = errno = verbs.ibv_modify_qp(qp, attributes, IBV_QP_STATE | mask);
    chorale_status status =
        error ? verbs_fail("connecting a queue pair", rail->port.name) : CHORALE_OK;
    return error == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : status;
}

/* This fails only with the device, which then moves no bytes either. */
void rail_stop_qp(struct ibv_qp *qp)
{
    verbs.ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

chorale_status rail_create_qp(const struct rail *rail, struct qp_shape shape, struct ibv_qp **out,
                              struct qp_info *info)
{
    const struct port *port = &rail->port;
    struct ibv_qp_init_attr attributes = {.qp_context = shape.owner,
                                          .send_cq = shape.completions,
                                          .recv_cq = rail->recv_cq,
                                          .srq = rail->srq,
                                          .cap = {.max_send_wr = shape.length,
                                                  .max_send_sge = 1,
                                                  .max_inline_data = shape.inline_bytes},
                                          .qp_type = IBV_QPT_RC};
    *out = verbs.ibv_create_qp(rail->pd, &attributes);
    if (!*out)
        return verbs_fail("creating a queue pair", port->name);
    /* A varying start puts stray packets for an earlier queue pair of this number out
     * of sequence. */
    uint32_t first_psn = (uint32_t)(clock_ns() % PSN_MODULUS);
    struct ibv_ece ece = {0};
    if (verbs.ibv_query_ece(*out, &ece) != 0)
        ece = (struct ibv_ece){0};
    *info = (struct qp_info){.gid = port->gid.gid,
                             .qp_number = (*out)->qp_num,
                             .first_psn = first_psn,
                             .max_write_bytes = port->attributes.max_msg_sz,
                             .ece_vendor = ece.vendor_id,
                             .ece_options = ece.options,
                             .lid = port->attributes.lid,
                             .mtu = (uint8_t)port->attributes.active_mtu,
                             .is_ethernet = port->is_ethernet,
                             .max_reads = port->max_reads};
    struct ibv_qp_attr start = {.qp_state = IBV_QPS_INIT,
                                .pkey_index = port->partition_index,
                                .port_num = port->number,
                                .qp_access_flags =
                                    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ};
    return modify(rail, *out, &start, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

static struct ibv_ah_attr route_to(const struct rail *rail, const struct qp_info *remote)
{
    const struct port *port = &rail->port;
    /* Within an InfiniBand subnet the LID is enough. */
    bool is_global = port->is_ethernet || (port->attributes.flags & IBV_QPF_GRH_REQUIRED) ||
                     remote->gid.global.subnet_prefix != port->gid.gid.global.subnet_prefix;
    return (struct ibv_ah_attr){.grh = {.dgid = remote->gid,
                                        .sgid_index = (uint8_t)port->gid.gid_index,
                                        .hop_limit = UINT8_MAX,
                                        .traffic_class = (uint8_t)rail->settings->ib_traffic_class},
                                .dlid = remote->lid,
                                .sl = (uint8_t)rail->settings->ib_service_level,
                                .is_global = is_global,
                                .port_num = port->number};
}

/* An ACK timeout is 4096 ns times 2 to the power of its code, or infinite for 0. */
struct ack_policy ack_policy_of(uint64_t timeout_ns, uint64_t retries)
{
    if (timeout_ns == NEVER)
        return (struct ack_policy){0, (uint8_t)retries, NEVER};
    uint8_t code = 1;
    while (code < 31 && (uint64_t)4096 << code < timeout_ns)
        code++;
    return (struct ack_policy){code, (uint8_t)retries,
                               (retries + 1) * ((uint64_t)4096 << code) + SECOND};
}

/* Both ends must ask for the same options, whose meaning only the vendor knows. Their offers cross,
 * so neither can answer the other's, and ends that differ ask for none. */
static chorale_status set_ece(const struct rail *rail, struct ibv_qp *qp, const struct qp_info *own,
                              const struct qp_info *remote)
{
    bool is_same = own->ece_vendor == remote->ece_vendor && own->ece_options == remote->ece_options;
    struct ibv_ece ece = {.vendor_id = own->ece_vendor, .options = is_same ? own->ece_options : 0};
    errno = own->ece_vendor ? verbs.ibv_set_ece(qp, &ece) : 0;
    return errno && errno != EOPNOTSUPP ? verbs_fail("setting ECE options", rail->port.name)
                                        : CHORALE_OK;
}

chorale_status rail_connect_qp(const struct rail *rail, struct ibv_qp *qp, struct ack_policy acks,
                               const struct qp_info *own, const struct qp_info *remote)
{
    if (own->is_ethernet != remote->is_ethernet)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "one of %s and the peer's port is InfiniBand and the other RoCE; "
                    "CHORALE_IB_DEVICES picks the ports",
                    rail->port.name);
    uint8_t reads = (uint8_t)min_u64(own->max_reads, remote->max_reads);
    struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR,
                                    .path_mtu = (enum ibv_mtu)min_u64(own->mtu, remote->mtu),
                                    .dest_qp_num = remote->qp_number,
                                    .rq_psn = remote->first_psn,
                                    .max_dest_rd_atomic = reads,
                                    .min_rnr_timer = RECEIVER_NOT_READY_10_US,
                                    .ah_attr = route_to(rail, remote)};
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS,
                                  .timeout = acks.timeout_code,
                                  .retry_cnt = acks.retries,
                                  .rnr_retry = RETRY_FOR_EVER,
                                  .sq_psn = own->first_psn,
                                  .max_rd_atomic = reads};
    chorale_status status = set_ece(rail, qp, own, remote);
    if (status == CHORALE_OK)
        status = modify(rail, qp, &receiving,
                        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (status != CHORALE_OK)
        return status;
    return modify(rail, qp, &sending,
                  IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                      IBV_QP_MAX_QP_RD_ATOMIC);
}
