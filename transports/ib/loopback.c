#include "transports/ib/loopback.h"

#include <errno.h>

#define SIGNALS_PER_POST 32
#define QUEUE_LENGTH (2 * MAX_SIGNALS) /* each may have a flush */

#define TICKET_NOT_POSTED UINT64_MAX
#define TICKET_SKIPPED 0

static chorale_status open_rail(const struct rail *rail, struct loopback *loopback,
                                struct loopback_rail *own)
{
    own->cq = verbs.ibv_create_cq(rail->port.context, QUEUE_LENGTH, NULL, NULL, 0);
    if (!own->cq)
        return verbs_fail("creating a completion queue", rail->port.name);
    struct qp_info self;
    chorale_status status =
        rail_register(rail, (struct box_memory){(char *)&loopback->scratch, -1, 0},
                      sizeof loopback->scratch, ORDER_STRICT, &own->mr);
    if (status == CHORALE_OK)
        status = rail_create_qp(
            rail, (struct qp_shape){own->cq, QUEUE_LENGTH, sizeof loopback->signals->value, NULL},
            &own->qp, &self);
    return status == CHORALE_OK ? rail_connect_qp(rail, own->qp, loopback->acks, &self, &self)
                                : status;
}

chorale_status loopback_open(struct rail_set *set)
{
    void *memory;
    chorale_status status = host_map(sizeof *set->loopback, &memory);
    if (status != CHORALE_OK)
        return status;
    struct loopback *loopback = set->loopback = memory;
    loopback->needs_flush = set->ctx->device->rdma == RDMA_NEEDS_FLUSH;
    loopback->acks =
        ack_policy_of(set->ctx->job->settings.ib_timeout_ns, set->ctx->job->settings.ib_retries);
    for (uint32_t i = 0; i < set->rail_count && status == CHORALE_OK; i++) {
        loopback->rails[i].server = i;
        status = open_rail(&set->rails[i], loopback, &loopback->rails[i]);
    }
    return status;
}

void loopback_close(struct loopback *loopback)
{
    if (!loopback)
        return;
    for (struct loopback_rail *own = loopback->rails; own < loopback->rails + MAX_RAILS; own++) {
        if (own->qp)
            verbs.ibv_destroy_qp(own->qp);
        if (own->cq)
            verbs.ibv_destroy_cq(own->cq);
        if (own->mr)
            verbs.ibv_dereg_mr(own->mr);
    }
    host_unmap(loopback, sizeof *loopback);
}

static struct signal *signal_at(struct loopback *loopback, uint64_t index)
{
    return &loopback->signals[index % MAX_SIGNALS];
}

uint32_t loopback_room(const struct loopback *loopback)
{
    if (loopback->done < loopback->repeated_until) /* L5 */
        return 0;
    return MAX_SIGNALS - (uint32_t)(loopback->added - loopback->done);
}

void loopback_add(struct loopback *loopback, const struct ib_conn *ib_conn, uint32_t rail_index,
                  const struct frame *frame)
{
    uint32_t server = loopback->rails[rail_index].server;
    if (server != MAX_RAILS)
        *signal_at(loopback, loopback->added++) =
            (struct signal){ib_conn, frame->offset, frame->value, TICKET_NOT_POSTED, server};
}

/* The requests for one rail. The first is reserved for L2. */
struct requests {
    uint32_t count, rail;
    struct ibv_send_wr list[1 + SIGNALS_PER_POST];
    struct ibv_sge sges[1 + SIGNALS_PER_POST];
};

static void add_request(const struct signal *signal, struct requests *requests) /* L3 */
{
    uint32_t at = ++requests->count;
    requests->rail = signal->rail;
    requests->sges[at] = (struct ibv_sge){(uintptr_t)&signal->value, sizeof signal->value, 0};
    requests->list[at] = (struct ibv_send_wr){
        .next = requests->list + at + 1,
        .sg_list = &requests->sges[at],
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = IBV_SEND_INLINE | IBV_SEND_FENCE,
        .wr.rdma = {(uintptr_t)signal->ib_conn->conn->link.inbox + signal->offset,
                    signal->ib_conn->qps[signal->rail].signal_mr->rkey}};
}

static void post_requests(struct loopback *loopback, struct requests *requests)
{
    struct loopback_rail *own = &loopback->rails[requests->rail];
    struct ibv_send_wr *last = &requests->list[requests->count], *bad_request;
    requests->sges[0] =
        (struct ibv_sge){(uintptr_t)&loopback->scratch, sizeof loopback->scratch, own->mr->lkey};
    requests->list[0] = (struct ibv_send_wr){.next = requests->list + 1, /* L2 */
                                             .sg_list = requests->sges,
                                             .num_sge = 1,
                                             .opcode = IBV_WR_RDMA_READ,
                                             .wr.rdma = last->wr.rdma};
    last->next = NULL;
    last->send_flags |= IBV_SEND_SIGNALED;
    last->wr_id = own->posted;
    if (!own->post_error)
        own->post_error =
            ibv_post_send(own->qp, requests->list + !loopback->needs_flush, &bad_request);
    requests->count = 0;
}

void loopback_post(struct loopback *loopback, uint64_t now_ns)
{
    struct requests requests;
    requests.count = 0;
    while (loopback->posted < loopback->added) {
        struct signal *signal = signal_at(loopback, loopback->posted++);
        struct loopback_rail *own = &loopback->rails[signal->rail];
        if (signal->ticket != TICKET_NOT_POSTED)
            continue;
        if (requests.count && (requests.count == SIGNALS_PER_POST || requests.rail != signal->rail))
            post_requests(loopback, &requests);
        if (own->posted == own->completed)
            own->progress_ns = now_ns;
        signal->ticket = ++own->posted;
        add_request(signal, &requests);
    }
    if (requests.count)
        post_requests(loopback, &requests);
}

static bool is_done(const struct loopback *loopback, const struct signal *signal)
{
    return signal->ticket <= loopback->rails[signal->rail].completed;
}

chorale_status loopback_poll(struct loopback *loopback, uint32_t rail_index, uint64_t now_ns)
{
    struct loopback_rail *own = &loopback->rails[rail_index];
    struct ibv_wc completion;
    while (own->completed < own->posted && ibv_poll_cq(own->cq, 1, &completion) == 1) {
        if (completion.status != IBV_WC_SUCCESS)
            return fail(CHORALE_ERR_SYSTEM, "it cannot reach GPU memory: %s",
                        verbs.ibv_wc_status_str(completion.status));
        own->completed = completion.wr_id;
        own->progress_ns = now_ns;
    }
    while (loopback->done < loopback->posted &&
           is_done(loopback, signal_at(loopback, loopback->done)))
        loopback->done++;
    if (own->post_error) {
        errno = own->post_error;
        return fail_errno("posting a write to GPU memory");
    }
    if (own->completed < own->posted && now_ns - own->progress_ns > loopback->acks.deadline_ns)
        return fail(CHORALE_ERR_SYSTEM, "its writes to GPU memory do not complete");
    return CHORALE_OK;
}

static bool is_superseded(struct loopback *loopback, uint64_t index) /* L4 */
{
    const struct signal *signal = signal_at(loopback, index);
    while (++index < loopback->added) {
        const struct signal *later = signal_at(loopback, index);
        if (later->ib_conn == signal->ib_conn && later->offset == signal->offset)
            return true;
    }
    return false;
}

void loopback_replace_rail(struct loopback *loopback, uint32_t rail_index, uint32_t other)
{
    rail_stop_qp(loopback->rails[rail_index].qp);
    for (uint32_t i = 0; i < MAX_RAILS; i++)
        if (loopback->rails[i].server == rail_index)
            loopback->rails[i].server = other;
    for (uint64_t index = loopback->done; index < loopback->added; index++) {
        struct signal *signal = signal_at(loopback, index);
        if (signal->rail != rail_index || is_done(loopback, signal))
            continue;
        bool is_skipped = other == MAX_RAILS || is_superseded(loopback, index);
        signal->ticket = is_skipped ? TICKET_SKIPPED : TICKET_NOT_POSTED;
        signal->rail = is_skipped ? rail_index : other;
    }
    loopback->posted = loopback->done;
    loopback->repeated_until = loopback->added;
}
