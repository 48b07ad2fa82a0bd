#include "transports/ib/connect.h"

#include <stdlib.h>
#include <string.h>

#include "transports/ib/events.h"
#include "transports/ib/failover.h"
#include "transports/ib/rail_set.h"

/* In work requests. Each has room for a whole message, so a link with few slots gets few. */
#define MIN_QUEUE_LENGTH (MAX_FRAME_WRITES + 2)
#define MAX_QUEUE_LENGTH 128

#define SELF_TEST_TIMEOUT_NS (500 * MILLISECOND)
#define SELF_TEST_RETRIES 6

/* On RoCE the kernel resolves the peer's address, and gives up after a second on a busy fabric.
 * That blocks, so a link tries less often if the job can do without the rail. */
#define RESOLUTION_TRIES 8
#define OPTIONAL_RESOLUTION_TRIES 3

/* Higher is better, and 0 is unusable. A link is offered the rails that score best. */
static unsigned score(const struct rail *rail, const struct ib_conn *ib_conn)
{
    if (!rail_is_up(rail))
        return !rail->has_failed;
    return rail->port.history->is_cut_off && !ib_conn_is_self_test(ib_conn) ? 2 : 3;
}

/* A rail that is not offered may still have to set the link's semaphores. */
static chorale_status attach_rail(struct rail_set *set, struct ib_conn *ib_conn, uint32_t index,
                                  bool is_offered)
{
    const struct rail *rail = &set->rails[index];
    const struct net_conn *conn = ib_conn->conn;
    struct rail_qp *rail_qp = &ib_conn->qps[index];
    struct rail_info *info = &ib_conn->own.rails[index];
    chorale_status status = CHORALE_OK;
    if (conn->memory_kind == MEMORY_LOCAL && !rail->has_failed)
        status =
            rail_register(rail, conn->memory, conn->box_bytes, ORDER_STRICT, &rail_qp->signal_mr);
    if (status != CHORALE_OK || !is_offered)
        return status;
    rail_qp->log = calloc(conn->queue_length, sizeof *rail_qp->log);
    if (!rail_qp->log)
        return fail_memory("a link");
    status = rail_register(rail, conn->memory, 2 * conn->box_bytes, ORDER_RELAXED, &rail_qp->mr);
    if (status != CHORALE_OK)
        return status;
    *info = (struct rail_info){true, rail->port.position, .key = rail_qp->mr->rkey};
    memcpy(info->port_name, rail->port.name, sizeof info->port_name);
    ib_conn->own.max_inline_bytes = (uint32_t)min_u64(
        ib_conn->own.max_inline_bytes, rail->max_message_bytes - sizeof(struct frame));
    return rail_create_qp(
        rail,
        (struct qp_shape){rail->send_cq, ib_conn->queue_length, rail->max_message_bytes, ib_conn},
        &rail_qp->qp, &info->qp);
}

/* The self-test must find a dead rail well within its own limit, which is at most half the job's.
 */
static struct ack_policy choose_acks(const struct settings *settings, const struct ib_conn *ib_conn)
{
    uint64_t short_ns = min_u64(SELF_TEST_TIMEOUT_NS, settings->timeout_ns / 64);
    return ib_conn_is_self_test(ib_conn) && settings->ib_timeout_ns > short_ns
               ? ack_policy_of(short_ns, SELF_TEST_RETRIES)
               : ack_policy_of(settings->ib_timeout_ns, settings->ib_retries);
}

chorale_status connect_attach(struct net_context *ctx, struct net_conn *conn, struct conn_info *own)
{
    struct rail_set *set;
    chorale_status status = rail_set_find(ctx, conn->link.peer, &set);
    if (status != CHORALE_OK)
        return status;
    struct ib_conn *ib_conn = conn->state = calloc(1, sizeof *ib_conn);
    if (!ib_conn)
        return fail_memory("a link");
    ib_conn->set = set;
    ib_conn->conn = conn;
    ib_conn->next = set->conns;
    set->conns = ib_conn;
    ib_conn->queue_length =
        (uint32_t)clamp_u64(conn->queue_length, MIN_QUEUE_LENGTH, MAX_QUEUE_LENGTH);
    ib_conn->acks = choose_acks(&ctx->job->settings, ib_conn);
    ib_conn->own.inbox = (uintptr_t)conn->link.inbox;
    ib_conn->own.max_inline_bytes = conn->memory_kind == MEMORY_LOCAL ? 0 : SMALL_PIECE_BYTES;

    events_read(set);
    unsigned scores[MAX_RAILS] = {0}, best = 0;
    for (uint32_t i = 0; i < set->rail_count; i++)
        best = (unsigned)max_u64(best, scores[i] = score(&set->rails[i], ib_conn));
    if (!best)
        return fail(CHORALE_ERR_SYSTEM, "%s has failed: %s", set->rails->port.name,
                    set->rails->failure);
    for (uint32_t i = 0; i < set->rail_count && status == CHORALE_OK; i++)
        status = attach_rail(set, ib_conn, i, scores[i] == best);
    memcpy(own->data, &ib_conn->own, own->bytes = sizeof ib_conn->own);
    return status;
}

void connect_pair_rails(const struct ib_info *own, const struct ib_info *peer,
                        uint32_t partners[MAX_RAILS])
{
    bool is_taken[MAX_RAILS] = {0};
    for (uint32_t i = 0; i < MAX_RAILS; i++)
        partners[i] = MAX_RAILS;
    for (int takes_any = 0; takes_any < 2; takes_any++) {
        for (uint32_t i = 0; i < MAX_RAILS; i++) {
            for (uint32_t j = 0; j < MAX_RAILS && partners[i] == MAX_RAILS; j++) {
                if (own->rails[i].is_offered && peer->rails[j].is_offered && !is_taken[j] &&
                    (takes_any || own->rails[i].position == peer->rails[j].position)) {
                    partners[i] = j;
                    is_taken[j] = true;
                }
            }
        }
    }
}

static bool has_passed_self_test(const struct rail_set *set)
{
    for (uint32_t i = 0; i < set->rail_count; i++)
        if (set->rails[i].has_passed_self_test)
            return true;
    return false;
}

/* The rails take turns, so that one which cannot be resolved does not use up the tries. */
static void connect_rails(struct rail_set *set, struct ib_conn *ib_conn)
{
    bool is_connected[MAX_RAILS] = {0};
    bool is_optional = ib_conn_is_self_test(ib_conn) && has_passed_self_test(set);
    for (uint32_t timeouts = 0, round = 0; round < RESOLUTION_TRIES; round++) {
        for (uint32_t i = 0; i < set->rail_count; i++) {
            const struct rail *rail = &set->rails[i];
            const struct rail_qp *rail_qp = &ib_conn->qps[i];
            if (!qp_is_connected(rail_qp) || is_connected[i])
                continue;
            chorale_status status =
                rail->has_failed
                    ? fail(CHORALE_ERR_SYSTEM, "%s", rail->failure)
                    : rail_connect_qp(rail, rail_qp->qp, ib_conn->acks, &ib_conn->own.rails[i].qp,
                                      &ib_conn->peer.rails[rail_qp->peer_rail].qp);
            is_connected[i] = status == CHORALE_OK;
            is_optional |= is_connected[i];
            if (status == CHORALE_ERR_TIMEOUT &&
                ++timeouts < (is_optional ? OPTIONAL_RESOLUTION_TRIES : RESOLUTION_TRIES))
                continue;
            if (status != CHORALE_OK)
                failover_retire(set, ib_conn, i,
                                status == CHORALE_ERR_TIMEOUT ? CHORALE_ERR_PEER : status);
        }
    }
}

chorale_status connect_join(struct net_context *ctx, struct net_conn *conn,
                            const struct conn_info *remote)
{
    (void)ctx;
    struct ib_conn *ib_conn = conn->state;
    struct rail_set *set = ib_conn->set;
    struct ib_info *own = &ib_conn->own, *peer = &ib_conn->peer;
    if (remote->bytes == sizeof *peer)
        memcpy(peer, remote->data, sizeof *peer);
    ib_conn->max_inline_bytes = (uint32_t)min_u64(own->max_inline_bytes, peer->max_inline_bytes);
    ib_conn->max_write_bytes = UINT32_MAX;
    uint32_t partners[MAX_RAILS], pairs = 0;
    connect_pair_rails(own, peer, partners);
    for (uint32_t i = 0; i < MAX_RAILS; i++) {
        if (partners[i] == MAX_RAILS)
            continue;
        struct rail_info *partner = &peer->rails[partners[i]];
        partner->port_name[sizeof partner->port_name - 1] = '\0';
        ib_conn->qps[i].state = QP_UNTRIED;
        ib_conn->qps[i].peer_rail = partners[i];
        ib_conn->qps[i].peer_key = partner->key;
        ib_conn->max_write_bytes =
            (uint32_t)min_u64(ib_conn->max_write_bytes, min_u64(own->rails[i].qp.max_write_bytes,
                                                                partner->qp.max_write_bytes));
        pairs++;
    }
    if (!pairs)
        return fail(CHORALE_ERR_PEER, "it has offered no port");
    if (conn->box_bytes > MAX_FRAME_WRITES * (uint64_t)ib_conn->max_write_bytes)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "the ports write %u bytes at a time, too few for buffers of %zu; lower "
                    "CHORALE_SLOT_BYTES",
                    ib_conn->max_write_bytes, conn->box_bytes);
    connect_rails(set, ib_conn);
    for (uint32_t i = 0; i < set->rail_count; i++) /* a port may have gone down since the offer */
        if (set->rails[i].is_down && qp_is_connected(&ib_conn->qps[i]))
            failover_leave_port(set, i);
    return conn->fails_at_ns ? conn->status : CHORALE_OK;
}

/* Connections are detached only when the network closes, so the list of them is left as it is. */
void connect_detach(struct net_context *ctx, struct net_conn *conn)
{
    (void)ctx;
    struct ib_conn *ib_conn = conn->state;
    for (struct rail_qp *rail_qp = ib_conn->qps; rail_qp < ib_conn->qps + MAX_RAILS; rail_qp++) {
        if (rail_qp->qp)
            verbs.ibv_destroy_qp(rail_qp->qp);
        if (rail_qp->mr)
            verbs.ibv_dereg_mr(rail_qp->mr);
        if (rail_qp->signal_mr)
            verbs.ibv_dereg_mr(rail_qp->signal_mr);
        free(rail_qp->log);
    }
    free(ib_conn);
}
