#include "collectives/exec/link_table.h"

#include <stdlib.h>

chorale_status wiring_open(const struct roster *roster, struct links *links,
                           const struct layout *layout, struct wiring *wiring)
{
    *wiring = (struct wiring){.roster = roster,
                              .links = links,
                              .layout = layout,
                              .table = calloc(roster->entry_count, sizeof *wiring->table)};
    if (!wiring->table)
        return fail_memory("the table of links");
    chorale_status status = CHORALE_OK;
    for (uint32_t entry = 0; entry < roster->entry_count && status == CHORALE_OK; entry++)
        if (links->peers[roster->ranks[entry]].link.inbox)
            status = wiring_require(wiring, entry);
    return status;
}

void wiring_close(struct wiring *wiring)
{
    for (uint32_t entry = 0; wiring->table && entry < wiring->roster->entry_count; entry++) {
        const struct device *device = wiring->links->device;
        if (wiring->roster->ranks[entry] == wiring->roster->rank)
            device->ops->release(device, MEMORY_LOCAL, wiring->layout->lanes_bytes,
                                 wiring->table[entry].inbox);
    }
    free(wiring->table);
}

static chorale_status make_link(struct wiring *wiring, uint32_t peer, struct chorale_link *link)
{
    const struct device *device = wiring->links->device;
    if (peer != wiring->roster->rank)
        return links_get(wiring->links, peer, link);
    void *box = NULL;
    chorale_status status =
        device->ops->allocate(device, MEMORY_LOCAL, wiring->layout->lanes_bytes, &box);
    *link = (struct chorale_link){.inbox = box, .outbox = box, .peer = peer};
    return status;
}

/* Memory starts zeroed. A peer writes to a lane's head only after this rank has sent on it. */
static chorale_status start_counters(const struct wiring *wiring, char *inbox)
{
    const struct layout *layout = wiring->layout;
    const struct device *device = wiring->links->device;
    uint64_t first = layout->first_count;
    struct chorale_lane_head head = {
        .slot_free = first, .sent = first, .slot_free_seen = first, .received = first};
    /* A count must not wrap before its slot's first use, which small transfers may put off. */
    const uint32_t channels = CHANNEL_PAIR;
    chorale_status status = CHORALE_OK;
    for (uint32_t i = 0; first && i < channels * layout->workers && status == CHORALE_OK; i++) {
        const struct chorale_lane_set *set = &layout->channels[i % channels];
        status = device->ops->copy(device, &head, sizeof head,
                                   inbox + set->offset + i / channels * chorale_lane_bytes(set));
    }
    return status;
}

chorale_status wiring_require(struct wiring *wiring, uint32_t entry)
{
    struct chorale_link *link = &wiring->table[entry];
    if (link->inbox)
        return CHORALE_OK;
    uint32_t peer = wiring->roster->ranks[entry];
    /* The entry with the peer's own number stands for all that name it. */
    bool is_alias = peer != wiring->roster->rank && peer != entry;
    struct chorale_link *made = is_alias ? &wiring->table[peer] : link;
    chorale_status status = CHORALE_OK;
    if (!made->inbox) {
        status = make_link(wiring, peer, made);
        if (status == CHORALE_OK)
            status = start_counters(wiring, made->inbox);
    }
    *link = *made;
    wiring->made++;
    return status == CHORALE_OK ? status : job_fail(wiring->links->job, status);
}

static chorale_status require_side(struct wiring *wiring, const struct side *side)
{
    chorale_status status = CHORALE_OK;
    for (uint32_t member = 0; member < side->count && status == CHORALE_OK; member++) {
        struct leg leg = side_member(side, member);
        if (leg.kind == LEG_LANE)
            status = wiring_require(wiring, leg.entry);
    }
    return status;
}

chorale_status wiring_require_plan(struct wiring *wiring, const struct plan *plan)
{
    chorale_status status = CHORALE_OK;
    for (uint32_t i = 0; i < plan->step_count && status == CHORALE_OK; i++) {
        status = require_side(wiring, &plan->steps[i].from);
        if (status == CHORALE_OK)
            status = require_side(wiring, &plan->steps[i].to);
    }
    return status;
}
