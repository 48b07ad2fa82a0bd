#include "transports/ibgda/queue.h"

#include <errno.h>

#define MIN_LENGTH 64
#define MAX_LENGTH 8192 /* well within the 16 bits of a request's index */

static chorale_status create(const struct nic *nic, uint32_t length, struct queue *queue)
{
    const struct rail *rail = &nic->queue_rail;
    struct ibv_cq_init_attr_ex attributes = {.cqe = length - 1,
                                             .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS |
                                                          IBV_CQ_INIT_ATTR_MASK_PD,
                                             .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
                                             .parent_domain = rail->pd};
    queue->cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(rail->port.context, &attributes));
    if (!queue->cq)
        return verbs_fail("creating a completion queue", rail->port.name);
    /* The provider allows several entries for each request, and these take one. */
    struct qp_shape shape = {queue->cq, length / 2, .inline_bytes = sizeof(uint64_t)};
    return rail_create_qp(rail, shape, &queue->qp, &queue->info);
}

static chorale_status find_layout(const struct nic *nic, struct queue *queue)
{
    const char *port_name = nic->queue_rail.port.name;
    struct mlx5dv_qp qp = {0};
    struct mlx5dv_cq cq = {0};
    struct mlx5dv_obj objects = {.qp = {queue->qp, &qp}, .cq = {queue->cq, &cq}};
    if ((errno = mlx5.mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ)))
        return verbs_fail("finding a queue's memory", port_name);
    if (cq.cqe_size != sizeof(struct mlx5_cqe64))
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "%s has completions of %u bytes, not 64; see MLX5_CQE_SIZE", port_name,
                    cq.cqe_size);
    queue->view = (struct chorale_nic_queue){.requests = qp.sq.buf,
                                             .completions = cq.buf,
                                             .record = (uint64_t *)qp.dbrec,
                                             .doorbell = qp.bf.reg,
                                             .request_mask = qp.sq.wqe_cnt - 1,
                                             .completion_mask = cq.cqe_cnt - 1,
                                             .window = (uint32_t)min_u64(qp.sq.wqe_cnt, cq.cqe_cnt),
                                             .qp_number = queue->qp->qp_num};
    return CHORALE_OK;
}

static chorale_status share_with_kernels(struct nic *nic, struct queue *queue)
{
    const struct device *device = nic->set.ctx->device;
    struct chorale_nic_queue view = queue->view;
    view.doorbell = nic_map_doorbell(nic, (char *)view.doorbell);
    queue->is_rung_by_host = !view.doorbell;
    struct box_memory memory;
    chorale_status status = nic_allocate(nic, MEMORY_LOCAL, sizeof view, &memory);
    if (status != CHORALE_OK)
        return status;
    queue->on_gpu = (struct chorale_nic_queue *)memory.address;
    return device->ops->copy(device, &view, sizeof view, queue->on_gpu);
}

chorale_status queue_open(struct nic *nic, uint32_t peer, uint64_t length, bool is_for_kernels,
                          struct queue *queue)
{
    *queue = (struct queue){.is_rung_by_host = true};
    struct box_memory memory;
    chorale_status status = create(nic, (uint32_t)clamp_u64(length, MIN_LENGTH, MAX_LENGTH), queue);
    if (status == CHORALE_OK)
        status = find_layout(nic, queue);
    if (status == CHORALE_OK)
        status = nic_allocate(nic, MEMORY_HOST, sizeof *queue->view.status, &memory);
    if (status != CHORALE_OK)
        return status;
    queue->view.status = (struct chorale_nic_status *)memory.address;
    queue->view.peer = peer;
    return is_for_kernels ? share_with_kernels(nic, queue) : CHORALE_OK;
}

void queue_close(struct queue *queue)
{
    if (queue->qp)
        verbs.ibv_destroy_qp(queue->qp);
    if (queue->cq)
        verbs.ibv_destroy_cq(queue->cq);
}

chorale_status queue_connect(const struct nic *nic, const struct queue *queue,
                             const struct qp_info *remote)
{
    const struct settings *settings = nic->queue_rail.settings;
    return rail_connect_qp(&nic->queue_rail, queue->qp,
                           ack_policy_of(settings->ib_timeout_ns, settings->ib_retries),
                           &queue->info, remote);
}

void queue_admit_kernels(const struct queue *queue, uint64_t peer_inbox, uint32_t peer_key)
{
    struct chorale_nic_status *status = queue->view.status;
    status->peer_inbox = peer_inbox;
    status->peer_key = peer_key;
    chorale_semaphore_fence();
    chorale_semaphore_set(&status->is_connected, 1);
}

void queue_post(const struct queue *queue, struct chorale_nic_request request)
{
    chorale_nic_write_request(&queue->view, queue->view.status->posted++, request);
}

bool queue_ring(struct queue *queue)
{
    const struct chorale_nic_queue *view = &queue->view;
    uint64_t posted = queue->is_rung_by_host ? queue_posted(queue) : queue->rung;
    if (posted == queue->rung)
        return false;
    chorale_nic_fence();
    chorale_nic_ring(view, view->doorbell, posted, *chorale_nic_entry(view, posted - 1));
    chorale_nic_fence();
    queue->rung = posted;
    return true;
}

struct queue_backlog queue_find_backlog(const struct queue *queue)
{
    const struct chorale_nic_queue *view = &queue->view;
    struct queue_backlog backlog = {.first = queue_posted(queue)};
    for (; backlog.first && backlog.requests < view->window; backlog.first--, backlog.requests++) {
        uint64_t index = backlog.first - 1;
        enum chorale_nic_state state = chorale_nic_poll(view, index);
        if (state == CHORALE_NIC_DONE)
            break;
        if (state == CHORALE_NIC_FAILED)
            backlog.error = (const struct mlx5_err_cqe *)chorale_nic_completion(view, index);
        uint64_t length = chorale_semaphore_peek(chorale_nic_entry(view, index) + 4);
        backlog.copies += !(length & chorale_nic_word(CHORALE_NIC_INLINE, 0));
    }
    return backlog;
}
