#include "transports/ib/recv_queue.h"

#include <errno.h>

#include "transports/ib/ib.h"

/* When all places are taken, senders try again by themselves. */
#define PLACES 1024
#define FRAMES_PER_TURN 32

struct landing {
    struct ibv_mr *memory; /* this struct */
    struct frame places[PLACES];

    /* For boxes in GPU memory: a queue pair that is connected to itself. */
    struct ibv_qp *loop;
    struct ibv_cq *looped;
    uint32_t in_flight;
    uint64_t scratch;
};

static int offer_place(const struct rail *rail, uint64_t place)
{
    const struct landing *landing = rail->landing;
    struct ibv_sge span = {(uintptr_t)&landing->places[place], sizeof(struct frame),
                           landing->memory->lkey};
    struct ibv_recv_wr request = {.wr_id = place, .sg_list = &span, .num_sge = 1}, *refused;
    return ibv_post_srq_recv(rail->receives, &request, &refused);
}

static chorale_status open_receives(struct rail *rail)
{
    struct ibv_srq_init_attr shape = {.attr = {.max_wr = PLACES, .max_sge = 1}};
    if (!(rail->received = verbs.ibv_create_cq(rail->port.context, PLACES, NULL, NULL, 0)) ||
        !(rail->receives = verbs.ibv_create_srq(rail->domain, &shape)))
        return verbs_fail("creating a receive queue", rail->port.name);
    for (uint64_t place = 0; place < PLACES; place++)
        if ((errno = offer_place(rail, place)))
            return verbs_fail("posting a receive", rail->port.name);
    return CHORALE_OK;
}

static chorale_status open_loop(const struct rail *rail)
{
    struct landing *landing = rail->landing;
    landing->looped = verbs.ibv_create_cq(rail->port.context, SEND_QUEUE_LENGTH, NULL, NULL, 0);
    if (!landing->looped)
        return verbs_fail("creating a completion queue", rail->port.name);
    struct terminal self;
    chorale_status status = rail_create_pair(rail, landing->looped, &landing->loop, &self);
    return status == CHORALE_OK ? rail_connect_pair(rail, landing->loop, &self, &self) : status;
}

chorale_status landing_open(const struct net_context *net_context, struct rail *rail)
{
    void *memory;
    chorale_status status = host_map(sizeof *rail->landing, &memory);
    if (status != CHORALE_OK)
        return status;
    rail->landing = memory;
    status = rail_register(rail, memory, sizeof *rail->landing, -1, &rail->landing->memory);
    if (status == CHORALE_OK)
        status = open_receives(rail);
    return status == CHORALE_OK && net_context->box_memory == MEMORY_LOCAL ? open_loop(rail)
                                                                           : status;
}

void landing_close(struct rail *rail)
{
    struct landing *landing = rail->landing;
    if (!landing)
        return;
    if (landing->loop)
        verbs.ibv_destroy_qp(landing->loop);
    if (landing->looped)
        verbs.ibv_destroy_cq(landing->looped);
    if (rail->receives)
        verbs.ibv_destroy_srq(rail->receives);
    if (rail->received)
        verbs.ibv_destroy_cq(rail->received);
    if (landing->memory)
        verbs.ibv_dereg_mr(landing->memory);
    host_unmap(landing, sizeof *landing);
}

/* Returns whether the loop has room for a turn's requests. */
static bool reap(const struct net_context *net_context, const struct rail *rail)
{
    struct landing *landing = rail->landing;
    struct ibv_wc done;
    while (landing->in_flight && ibv_poll_cq(landing->looped, 1, &done) == 1) {
        landing->in_flight -= (uint32_t)done.wr_id;
        if (done.status != IBV_WC_SUCCESS)
            net_context_break(net_context,
                              fail(CHORALE_ERR_SYSTEM, "%s cannot reach GPU memory: %s",
                                   rail->port.name, verbs.ibv_wc_status_str(done.status)));
    }
    return landing->in_flight + 1 + FRAMES_PER_TURN <= SEND_QUEUE_LENGTH;
}

/* The first place is kept for L2. */
struct signals {
    uint32_t count;
    struct ibv_send_wr requests[1 + FRAMES_PER_TURN];
    struct ibv_sge spans[1 + FRAMES_PER_TURN];
};

static void add_signal(const struct net_conn *net_conn, const struct frame *frame,
                       uint32_t rail_index, struct signals *signals)
{
    uint32_t at = ++signals->count, key = ((struct cable *)net_conn->state)->own.keys[rail_index];
    signals->spans[at] = (struct ibv_sge){(uintptr_t)&frame->value, sizeof frame->value, 0};
    signals->requests[at] =
        (struct ibv_send_wr){.next = signals->requests + at + 1,
                             .sg_list = &signals->spans[at],
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_WRITE,
                             .send_flags = IBV_SEND_INLINE | IBV_SEND_FENCE,
                             .wr.rdma = {(uintptr_t)net_conn->link.inbox + frame->offset, key}};
}

static int post_signals(struct landing *landing, bool needs_flush, struct signals *signals)
{
    struct ibv_send_wr *last = &signals->requests[signals->count], *refused;
    signals->spans[0] = (struct ibv_sge){(uintptr_t)&landing->scratch, sizeof landing->scratch,
                                         landing->memory->lkey};
    signals->requests[0] = (struct ibv_send_wr){.next = signals->requests + 1, /* L2 */
                                                .sg_list = signals->spans,
                                                .num_sge = 1,
                                                .opcode = IBV_WR_RDMA_READ,
                                                .wr.rdma = last->wr.rdma};
    last->next = NULL;
    last->send_flags |= IBV_SEND_SIGNALED;
    last->wr_id = signals->count + needs_flush;
    landing->in_flight += (uint32_t)last->wr_id;
    return ibv_post_send(landing->loop, signals->requests + !needs_flush, &refused);
}

bool landing_serve(const struct net_context *net_context, uint32_t rail_index)
{
    const struct rail *rail = &((struct ib *)net_context->state)->rails[rail_index];
    struct landing *landing = rail->landing;
    struct ibv_wc arrivals[FRAMES_PER_TURN];
    struct signals signals;
    int count =
        reap(net_context, rail) ? ibv_poll_cq(rail->received, FRAMES_PER_TURN, arrivals) : 0;
    signals.count = 0;
    for (int i = 0; i < count; i++) { /* a sender hears of its own failures */
        const struct frame *frame = &landing->places[arrivals[i].wr_id];
        const struct net_conn *net_conn =
            arrivals[i].status == IBV_WC_SUCCESS ? net_context_admit(net_context, frame) : NULL;
        if (net_conn && !landing->loop)
            net_conn_publish(net_conn, frame); /* L3 */
        else if (net_conn && net_conn->has_joined)
            add_signal(net_conn, frame, rail_index, &signals);
    }
    int error = signals.count
                    ? post_signals(landing, net_context->device->rdma == RDMA_NEEDS_FLUSH, &signals)
                    : 0;
    for (int i = 0; i < count && !error; i++)
        error = offer_place(rail, arrivals[i].wr_id);
    if (error) {
        errno = error;
        net_context_break(net_context, verbs_fail("passing on a signal", rail->port.name));
    }
    return count > 0;
}
