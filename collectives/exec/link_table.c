#include "collectives/exec/link_table.h"

#include <stdlib.h>

chorale_status link_table_open(const struct rank_table *rank_table, struct links *links,
                               const struct inbox_layout *layout, struct link_table *link_table)
{
    *link_table =
        (struct link_table){.rank_table = rank_table,
                            .links = links,
                            .layout = layout,
                            .table = calloc(rank_table->entry_count, sizeof *link_table->table)};
    if (!link_table->table)
        return fail_memory("the table of links");
    return links->lazy ? CHORALE_OK : link_table_require_mapped(link_table);
}

void link_table_close(struct link_table *link_table)
{
    for (uint32_t entry = 0; link_table->table && entry < link_table->rank_table->entry_count;
         entry++) {
        const struct device *device = link_table->links->device;
        if (link_table->rank_table->ranks[entry] == link_table->rank_table->rank)
            device->ops->release(device, MEMORY_LOCAL, link_table->layout->lanes_bytes,
                                 link_table->table[entry].inbox);
    }
    free(link_table->table);
}

static chorale_status make_link(struct link_table *link_table, uint32_t peer,
                                struct chorale_link *link)
{
    const struct device *device = link_table->links->device;
    if (peer != link_table->rank_table->rank)
        return links_get(link_table->links, peer, link);
    void *box = NULL;
    chorale_status status =
        device->ops->allocate(device, MEMORY_LOCAL, link_table->layout->lanes_bytes, &box);
    *link = (struct chorale_link){.inbox = box, .outbox = box, .peer = peer};
    return status;
}

/* Sets the lanes' counters to `first_count`, unless that is 0 as in new memory. There is no race: a
 * peer writes to a lane's head only after this rank has sent on the lane. */
static chorale_status start_counters(const struct link_table *link_table, char *inbox)
{
    const struct inbox_layout *layout = link_table->layout;
    const struct device *device = link_table->links->device;
    /* Copy engines have no lanes, and a peer may have filled their slots already. */
    uint64_t first = link_table->links->flag_links ? 0 : layout->first_count;
    struct chorale_lane_head head = {
        .slot_free = first, .sent = first, .slot_free_seen = first, .received = first};
    /* The transfers' lanes stay at 0: a count must not wrap before its slot's first use, which
     * small transfers may put off. */
    const uint32_t lanes = LANES_PAIR;
    chorale_status status = CHORALE_OK;
    for (uint32_t i = 0; first && i < lanes * layout->workers && status == CHORALE_OK; i++) {
        const struct chorale_lane_set *set = &layout->lanes[i % lanes];
        status = device->ops->copy(device, &head, sizeof head,
                                   inbox + set->offset + i / lanes * chorale_lane_bytes(set));
    }
    return status;
}

chorale_status link_table_require(struct link_table *link_table, uint32_t entry)
{
    struct chorale_link *link = &link_table->table[entry];
    if (link->inbox)
        return CHORALE_OK;
    uint32_t peer = link_table->rank_table->ranks[entry];
    /* All entries that name one peer share the link of entry number `peer`. */
    bool is_alias = peer != link_table->rank_table->rank && peer != entry;
    struct chorale_link *made = is_alias ? &link_table->table[peer] : link;
    chorale_status status = CHORALE_OK;
    if (!made->inbox) {
        status = make_link(link_table, peer, made);
        if (status == CHORALE_OK)
            status = start_counters(link_table, made->inbox);
    }
    *link = *made;
    link_table->made++;
    return status == CHORALE_OK ? status : job_fail(link_table->links->job, status);
}

static chorale_status require_side(struct link_table *link_table, const struct side *side)
{
    chorale_status status = CHORALE_OK;
    for (uint32_t member = 0; member < side->count && status == CHORALE_OK; member++) {
        struct move_end end = side_member(side, member);
        if (end.kind == END_LANE)
            status = link_table_require(link_table, end.entry);
    }
    return status;
}

chorale_status link_table_require_plan(struct link_table *link_table, const struct plan *plan)
{
    chorale_status status = CHORALE_OK;
    for (uint32_t i = 0; i < plan->step_count && status == CHORALE_OK; i++) {
        status = require_side(link_table, &plan->steps[i].from);
        if (status == CHORALE_OK)
            status = require_side(link_table, &plan->steps[i].to);
    }
    return status;
}

chorale_status link_table_require_mapped(struct link_table *link_table)
{
    const struct rank_table *ranks = link_table->rank_table;
    chorale_status status = CHORALE_OK;
    for (uint32_t entry = 0; entry < ranks->entry_count && status == CHORALE_OK; entry++)
        if (links_is_mapped(link_table->links, ranks->ranks[entry]))
            status = link_table_require(link_table, entry);
    link_table->has_all_mapped = status == CHORALE_OK;
    return status;
}
