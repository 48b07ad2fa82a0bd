#include "transports/ib/events.h"

#include "lib/log.h"
#include "transports/ib/failover.h"

#define TICK_NS (20 * MILLISECOND)

/* Returns whether the port has gone down or come up. */
static bool note_port_event(struct rail_set *set, struct rail *rail, enum ibv_event_type type)
{
    static const char *const texts[] = {
        [IBV_EVENT_PORT_ERR] = "the port went down",
        [IBV_EVENT_PORT_ACTIVE] = "the port went down and came back",
        [IBV_EVENT_LID_CHANGE] = "the port's LID changed",
        [IBV_EVENT_PKEY_CHANGE] = "the port's partition keys changed",
        [IBV_EVENT_GID_CHANGE] = "the port's GIDs changed"};
    bool was_down = rail->is_down;
    if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE) {
        rail->is_down = type == IBV_EVENT_PORT_ERR;
        if (rail->is_down == was_down)
            return false;
    } else if (was_down) {
        return false;
    }
    rail->last_event = texts[type];
    log_line(LOG_INFO, "%s: %s: %s", set->ctx->job->fault.label, rail->port.name, rail->last_event);
    if (type == IBV_EVENT_PORT_ACTIVE)
        rail->port.history->has_port_warning = false;
    return rail->is_down != was_down;
}

static chorale_status describe(chorale_status status, const struct ibv_async_event *event)
{
    return fail(status, "the device reports: %s", verbs.ibv_event_type_str(event->event_type));
}

/* Returns whether the port has gone down or come up. */
static bool handle(struct rail_set *set, uint32_t index, const struct ibv_async_event *event)
{
    struct rail *rail = &set->rails[index];
    switch (event->event_type) {
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_GID_CHANGE:
        return event->element.port_num == rail->port.number &&
               note_port_event(set, rail, event->event_type);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        if (event->element.qp->qp_context) /* the loopback queue pair has none */
            failover_retire(set, event->element.qp->qp_context, index,
                            describe(CHORALE_ERR_PEER, event));
        else
            failover_fail_rail(set, index, describe(CHORALE_ERR_SYSTEM, event));
        return false;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_DEVICE_FATAL:
        failover_fail_rail(set, index, describe(CHORALE_ERR_SYSTEM, event));
        return false;
    default:
        return false;
    }
}

/* All ports are read before any is left, so that no link moves to one that went down with it. */
void events_read(struct rail_set *set)
{
    bool has_changed = false;
    for (uint32_t i = 0; i < set->rail_count; i++) {
        struct ibv_async_event event;
        while (verbs.ibv_get_async_event(set->rails[i].port.context, &event) == 0) {
            has_changed |= handle(set, i, &event);
            verbs.ibv_ack_async_event(&event);
        }
    }
    for (uint32_t i = 0; has_changed && i < set->rail_count; i++)
        if (set->rails[i].is_down && !set->rails[i].has_failed)
            failover_leave_port(set, i);
}

void events_tick(struct rail_set *set)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    uint64_t passed_ns = (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec - set->ticked_at_ns;
    if (passed_ns < TICK_NS)
        return;
    set->ticked_at_ns += passed_ns;
    set->now_ns += min_u64(passed_ns, CLOCK_TICK_NS);
    events_read(set);
}
