#include "transports/ib/flusher.h"

#include <errno.h>
#include <stdlib.h>

/* When all places are taken, senders try again by themselves. */
#define PLACES 512
#define FRAMES_PER_FLUSH 32

struct flusher {
    struct ibv_mr *memory; /* this struct */
    struct ibv_cq *flushed;
    struct ibv_qp *loop;
    uint32_t in_flight;
    uint64_t scratch;
    struct frame places[PLACES];
};

static int offer_place(const struct rail *rail, uint64_t place)
{
    const struct flusher *flusher = rail->flusher;
    struct ibv_sge span = {(uintptr_t)&flusher->places[place], sizeof(struct frame),
                           flusher->memory->lkey};
    struct ibv_recv_wr request = {.wr_id = place, .sg_list = &span, .num_sge = 1}, *refused;
    return ibv_post_srq_recv(rail->landing, &request, &refused);
}

static chorale_status open_landing(struct rail *rail)
{
    struct flusher *flusher = rail->flusher;
    struct ibv_context *context = rail->port.context;
    struct ibv_srq_init_attr shape = {.attr = {.max_wr = PLACES, .max_sge = 1}};
    if (!(flusher->flushed = verbs.ibv_create_cq(context, SEND_QUEUE_LENGTH, NULL, NULL, 0)) ||
        !(rail->landed = verbs.ibv_create_cq(context, PLACES, NULL, NULL, 0)) ||
        !(rail->landing = verbs.ibv_create_srq(rail->domain, &shape)))
        return verbs_fail("creating the queues for flushes", rail->port.name);
    for (uint64_t place = 0; place < PLACES; place++)
        if ((errno = offer_place(rail, place)))
            return verbs_fail("posting a receive", rail->port.name);
    return CHORALE_OK;
}

chorale_status flusher_open(struct rail *rail)
{
    struct flusher *flusher = rail->flusher = calloc(1, sizeof *flusher);
    if (!flusher)
        return fail_memory("the ib transport");
    struct terminal self;
    chorale_status status = rail_register(rail, flusher, sizeof *flusher, -1, &flusher->memory);
    if (status == CHORALE_OK)
        status = open_landing(rail);
    if (status == CHORALE_OK)
        status = rail_create_pair(rail, flusher->flushed, &flusher->loop, &self);
    return status == CHORALE_OK ? rail_connect_pair(rail, flusher->loop, &self, &self) : status;
}

void flusher_close(struct rail *rail)
{
    struct flusher *flusher = rail->flusher;
    if (!flusher)
        return;
    if (flusher->loop)
        verbs.ibv_destroy_qp(flusher->loop);
    if (rail->landing)
        verbs.ibv_destroy_srq(rail->landing);
    if (rail->landed)
        verbs.ibv_destroy_cq(rail->landed);
    if (flusher->flushed)
        verbs.ibv_destroy_cq(flusher->flushed);
    if (flusher->memory)
        verbs.ibv_dereg_mr(flusher->memory);
    free(flusher);
}

static void reap(const struct fabric *fabric, const struct rail *rail)
{
    struct flusher *flusher = rail->flusher;
    struct ibv_wc done;
    while (flusher->in_flight && ibv_poll_cq(flusher->flushed, 1, &done) == 1) {
        flusher->in_flight -= (uint32_t)done.wr_id;
        if (done.status != IBV_WC_SUCCESS)
            fabric_break(fabric, fail(CHORALE_ERR_SYSTEM, "a flush on %s failed: %s",
                                      rail->port.name, verbs.ibv_wc_status_str(done.status)));
    }
}

bool flusher_serve(const struct fabric *fabric, struct rail *rail, key_finder *find_key)
{
    struct flusher *flusher = rail->flusher;
    reap(fabric, rail);
    struct ibv_wc arrivals[FRAMES_PER_FLUSH];
    int count = flusher->in_flight + 1 + FRAMES_PER_FLUSH <= SEND_QUEUE_LENGTH
                    ? ibv_poll_cq(rail->landed, FRAMES_PER_FLUSH, arrivals)
                    : 0;
    struct ibv_send_wr requests[1 + FRAMES_PER_FLUSH], *last = requests, *refused;
    struct ibv_sge spans[1 + FRAMES_PER_FLUSH];
    for (int i = 0; i < count; i++) { /* a sender hears of its own failures */
        const struct frame *frame = &flusher->places[arrivals[i].wr_id];
        const struct wire *wire =
            arrivals[i].status == IBV_WC_SUCCESS ? fabric_admit(fabric, frame) : NULL;
        if (!wire || !wire->has_joined)
            continue;
        struct ibv_sge *span = &spans[++last - requests];
        *span = (struct ibv_sge){(uintptr_t)&frame->value, sizeof frame->value, 0};
        *last = (struct ibv_send_wr){
            .next = last + 1,
            .sg_list = span,
            .num_sge = 1,
            .opcode = IBV_WR_RDMA_WRITE,
            .send_flags = IBV_SEND_INLINE | IBV_SEND_FENCE, /* F3 */
            .wr.rdma = {(uintptr_t)wire->link.inbox + frame->offset, find_key(fabric, wire, rail)}};
    }
    int error = 0;
    if (last != requests) {
        *spans = (struct ibv_sge){(uintptr_t)&flusher->scratch, sizeof flusher->scratch,
                                  flusher->memory->lkey};
        *requests = (struct ibv_send_wr){.next = requests + 1, /* F2 */
                                         .sg_list = spans,
                                         .num_sge = 1,
                                         .opcode = IBV_WR_RDMA_READ,
                                         .wr.rdma = last->wr.rdma};
        last->next = NULL;
        last->send_flags |= IBV_SEND_SIGNALED;
        last->wr_id = (uint64_t)(last - requests) + 1;
        flusher->in_flight += (uint32_t)last->wr_id;
        error = ibv_post_send(flusher->loop, requests, &refused);
    }
    for (int i = 0; i < count && !error; i++)
        error = offer_place(rail, arrivals[i].wr_id);
    if ((errno = error))
        fabric_break(fabric, verbs_fail("posting a flush", rail->port.name));
    return count > 0;
}
