#include "transports/ib/failover.h"

#include "lib/log.h"
#include "transports/ib/loopback.h"

void failover_pass_trial(struct rail_set *set, struct ib_conn *ib_conn, uint32_t rail_index)
{
    struct rail *rail = &set->rails[rail_index];
    ib_conn->qps[rail_index].state = QP_LIVE;
    ib_conn->order[ib_conn->tried_count++] = (uint8_t)rail_index;
    if (ib_conn_is_self_test(ib_conn) && !rail->has_passed_self_test) {
        rail->has_passed_self_test = true;
        rail->port.history->is_cut_off = rail->port.history->has_path_warning = false;
        rail->port.history->has_port_warning = false;
    }
}

bool failover_has_other_rail(struct rail_set *set, const struct ib_conn *ib_conn,
                             uint32_t rail_index)
{
    for (uint32_t i = 0; i < set->rail_count; i++)
        if (i != rail_index && qp_is_connected(&ib_conn->qps[i]) && rail_is_up(&set->rails[i]))
            return true;
    return false;
}

static const char *peer_port_name(const struct ib_conn *ib_conn, uint32_t rail_index)
{
    return ib_conn->peer.rails[ib_conn->qps[rail_index].peer_rail].port_name;
}

static void break_if_all_are_retired(struct rail_set *set, const struct ib_conn *ib_conn,
                                     chorale_status status)
{
    char text[MESSAGE_BYTES] = "";
    for (uint32_t i = 0; i < set->rail_count; i++) {
        if (qp_is_connected(&ib_conn->qps[i]))
            return;
        if (qp_is_retired(&ib_conn->qps[i]))
            text_append(text, sizeof text, "%sfrom %s to %s: %s", *text ? "; " : "",
                        set->rails[i].port.name, peer_port_name(ib_conn, i), ib_conn->qps[i].cause);
    }
    if (!ib_conn->tried_count && status == CHORALE_ERR_PEER)
        text_append(text, sizeof text,
                    "; nothing has ever passed between these ports, so the fabric may not join "
                    "them, as when it is rail-only");
    net_conn_break(set->ctx, ib_conn->conn, fail(status, "%s", text));
}

static void retire(struct rail_set *set, struct ib_conn *ib_conn, uint32_t rail_index,
                   enum retire_reason reason, chorale_status status, const char *cause)
{
    const struct rail *rail = &set->rails[rail_index];
    struct rail_qp *rail_qp = &ib_conn->qps[rail_index];
    if (!qp_is_connected(rail_qp))
        return;
    text_append(rail_qp->cause, sizeof rail_qp->cause, "%s", cause);
    if (reason != RETIRED_WITH_PORT && rail->last_event)
        text_append(rail_qp->cause, sizeof rail_qp->cause, ", after %s", rail->last_event);
    rail_stop_qp(rail_qp->qp); /* F2 */
    rail_qp->state = QP_DRAINING;
    rail_qp->reason = reason;
    rail_qp->awaited = rail->drained + RECV_DEPTH;
    for (uint32_t i = 0; i < MAX_RAILS; i++)
        ib_conn->qps[i].is_reported = false;
    ib_conn->is_recovering = true;
    ib_conn_count_in_flight(ib_conn);
    net_conn_activate(set->ctx, ib_conn->conn);
    break_if_all_are_retired(set, ib_conn, status);
}

void failover_retire(struct rail_set *set, struct ib_conn *ib_conn, uint32_t rail_index,
                     chorale_status status)
{
    retire(set, ib_conn, rail_index, RETIRED_ON_ERROR, status, chorale_last_error());
}

/* A process warns once of a port, however many links and communicators use it. */
static enum log_level level_for(const struct rail *rail)
{
    return atomic_exchange(&rail->port.history->has_port_warning, true) ? LOG_INFO : LOG_WARN;
}

/* Prefers a port that is up. Returns MAX_RAILS if all others have failed. */
static uint32_t find_other_rail(const struct rail_set *set, uint32_t rail_index)
{
    uint32_t found = MAX_RAILS;
    for (uint32_t i = 0; i < set->rail_count; i++)
        if (i != rail_index && !set->rails[i].has_failed &&
            (found == MAX_RAILS || set->rails[found].is_down))
            found = i;
    return found;
}

void failover_fail_rail(struct rail_set *set, uint32_t rail_index, chorale_status status)
{
    struct rail *rail = &set->rails[rail_index];
    if (rail->has_failed)
        return;
    rail->has_failed = true;
    text_append(rail->failure, sizeof rail->failure, "%s", chorale_last_error());
    uint32_t other = find_other_rail(set, rail_index);
    if (other != MAX_RAILS)
        log_line(level_for(rail), "%s: going on without %s: %s", set->ctx->job->fault.label,
                 rail->port.name, rail->failure);
    if (set->loopback)
        loopback_replace_rail(set->loopback, rail_index, other);
    for (struct ib_conn *ib_conn = set->conns; ib_conn; ib_conn = ib_conn->next)
        retire(set, ib_conn, rail_index, RETIRED_WITH_PORT, status, rail->failure);
}

void failover_leave_port(struct rail_set *set, uint32_t rail_index)
{
    static const char cause[] = "the port has gone down";
    struct rail *rail = &set->rails[rail_index];
    uint32_t other = find_other_rail(set, rail_index);
    if (other == MAX_RAILS || set->rails[other].is_down) {
        log_line(level_for(rail),
                 "%s: %s has gone down, and no other rail is up; its links fail unless it comes "
                 "back within their retries",
                 set->ctx->job->fault.label, rail->port.name);
        return;
    }
    log_line(level_for(rail), "%s: going on without %s: %s", set->ctx->job->fault.label,
             rail->port.name, cause);
    bool is_needed = false;
    for (struct ib_conn *ib_conn = set->conns; ib_conn; ib_conn = ib_conn->next) {
        if (failover_has_other_rail(set, ib_conn, rail_index))
            retire(set, ib_conn, rail_index, RETIRED_WITH_PORT, CHORALE_ERR_PEER, cause);
        is_needed |= qp_is_connected(&ib_conn->qps[rail_index]);
    }
    /* A port that is down may not serve its loopback queue pair either. */
    if (set->loopback && !is_needed)
        failover_fail_rail(set, rail_index, fail(CHORALE_ERR_SYSTEM, "%s", cause));
}

bool failover_take_report(struct rail_set *set, struct ib_conn *ib_conn, uint32_t rail_index,
                          struct report *report)
{
    struct rail_qp *rail_qp = &ib_conn->qps[rail_index];
    if (rail_qp->state == QP_DRAINING && set->rails[rail_index].drained >= rail_qp->awaited) {
        rail_qp->state = QP_SIGNALLING;
        rail_qp->awaited = set->loopback ? set->loopback->added : 0;
    }
    if (rail_qp->state == QP_SIGNALLING &&
        (!set->loopback || set->loopback->done >= rail_qp->awaited))
        rail_qp->state = QP_COUNTED;
    if (rail_qp->state != QP_COUNTED || rail_qp->is_reported)
        return false;
    *report =
        (struct report){REPORT_MARKER, rail_qp->received, (uint16_t)rail_qp->peer_rail,
                        (uint16_t)rail_qp->reason, net_conn_far_number(set->ctx, ib_conn->conn)};
    return rail_qp->is_reported = true;
}

/* Only the peer's report shows that a rail is at fault, and not the peer. Start-up gathers the
 * self-test's findings into one warning for the job. */
static void tell_user(struct rail_set *set, const struct ib_conn *ib_conn,
                      const struct report *report)
{
    const struct rail *rail = &set->rails[report->rail];
    const struct rail_qp *rail_qp = &ib_conn->qps[report->rail];
    const struct job *job = set->ctx->job;
    uint32_t peer = ib_conn->conn->link.peer;
    if (max_u64(rail_qp->reason, report->reason) != RETIRED_ON_ERROR)
        return;
    if (fault_status(&job->fault) != CHORALE_OK) /* revoked keys give errors too */
        return;
    bool is_own = rail_qp->reason == RETIRED_ON_ERROR &&
                  (report->reason != RETIRED_ON_ERROR || job->rank < peer);
    bool is_first = !atomic_exchange(&rail->port.history->has_path_warning, true);
    char text[MESSAGE_BYTES] = "";
    text_append(text, sizeof text, "%s does not reach %s of %s: %s", rail->port.name,
                peer_port_name(ib_conn, report->rail), job_name(job, peer).text, rail_qp->cause);
    if (ib_conn_is_self_test(ib_conn)) {
        if (!rail->has_passed_self_test)
            rail->port.history->is_cut_off = true;
        if (rail_qp->reason == RETIRED_ON_ERROR && (is_first || !*set->ctx->drawback))
            text_append(set->ctx->drawback, sizeof set->ctx->drawback,
                        "%sgoing on without a rail, since %s", *set->ctx->drawback ? "; " : "",
                        text);
    } else if (is_own) {
        log_line(is_first ? LOG_WARN : LOG_INFO, "%s: going on without a rail, since %s",
                 job->fault.label, text);
    }
}

/* The peer's other links join the same two ports, and would each wait out the retries. */
static void retire_on_other_links(struct rail_set *set, uint32_t peer, uint32_t rail_index,
                                  uint32_t peer_rail)
{
    for (uint32_t kind = 0; kind < NET_LINK_KINDS; kind++) {
        const struct net_conn *conn = set->ctx->conns[net_link_number(peer, kind)];
        struct ib_conn *ib_conn = conn ? conn->state : NULL;
        if (ib_conn && ib_conn->qps[rail_index].peer_rail == peer_rail &&
            failover_has_other_rail(set, ib_conn, rail_index))
            retire(set, ib_conn, rail_index, RETIRED_WITH_OTHER_QP, CHORALE_ERR_PEER,
                   "it has failed on another link");
    }
}

bool failover_accept_report(struct rail_set *set, struct ib_conn *ib_conn,
                            const struct report *report)
{
    if (report->rail >= MAX_RAILS || ib_conn->qps[report->rail].state == QP_UNUSED)
        return false;
    struct rail_qp *rail_qp = &ib_conn->qps[report->rail];
    if (rail_qp->sent - report->received > min_u64(rail_qp->sent, ib_conn->conn->queue_length))
        return false;
    if (rail_qp->has_peer_report)
        return true;
    retire(set, ib_conn, report->rail, RETIRED_WITH_OTHER_QP, CHORALE_ERR_PEER,
           report->reason == RETIRED_WITH_PORT ? "the peer has lost its port"
                                               : "the peer's sends have failed");
    rail_qp->has_peer_report = true;
    rail_qp->resent = report->received;
    tell_user(set, ib_conn, report);
    retire_on_other_links(set, ib_conn->conn->link.peer, report->rail, rail_qp->peer_rail);
    return true;
}
