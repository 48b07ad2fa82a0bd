#include "collectives/exec/wiring.h"

#include <stdlib.h>

chorale_status wiring_open(const struct roster *roster, struct links *links, size_t loop_bytes,
                           struct wiring *wiring)
{
    *wiring = (struct wiring){.roster = roster,
                              .links = links,
                              .loop_bytes = loop_bytes,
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
            device->ops->release(device, MEMORY_LOCAL, wiring->loop_bytes,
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
    chorale_status status = device->ops->allocate(device, MEMORY_LOCAL, wiring->loop_bytes, &box);
    *link = (struct chorale_link){.inbox = box, .outbox = box, .peer = peer};
    return status;
}

chorale_status wiring_require(struct wiring *wiring, uint32_t entry)
{
    if (wiring->table[entry].inbox)
        return CHORALE_OK;
    wiring->made++;
    chorale_status status = make_link(wiring, wiring->roster->ranks[entry], &wiring->table[entry]);
    return status == CHORALE_OK ? status : job_fail(wiring->links->job, status);
}

static chorale_status require_side(struct wiring *wiring, const struct side *side)
{
    chorale_status status = CHORALE_OK;
    for (uint32_t member = 0; member < side->count && status == CHORALE_OK; member++)
        if (member != side->self || side->own == OWN_LANE)
            status = wiring_require(wiring, side->first + member);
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
