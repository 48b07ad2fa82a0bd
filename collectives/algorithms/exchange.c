/* Gather, scatter and alltoall. Each part has one sender and one receiver. It goes straight from
 * one to the other, except in a small alltoall between nodes. */
#include "collectives/algorithms/algorithms.h"
#include "collectives/plan/moves.h"
#include "lib/base.h"

static struct part_range every_part(const struct rank_table *table)
{
    return (struct part_range){0, 1, table->size};
}

/* The root's step has all ranks on one side. The other ranks' steps have the root on the opposite
 * side. */
static void plan_with_root(const struct rank_table *table, const struct call *call, bool root_sends,
                           struct plan *plan)
{
    bool is_root = table->rank == call->root;
    enum self_mode self_mode = plan_is_in_place(plan, call) ? SELF_NOTHING : SELF_BUFFER;
    struct step step = {.parts =
                            is_root ? every_part(table) : (struct part_range){table->rank, 0, 1}};
    *(is_root == root_sends ? &step.to : &step.from) =
        is_root ? side_of_each(team_of_all(table), LANES_UP, self_mode)
                : side_of_one(team_of_all(table), call->root, LANES_UP, self_mode);
    plan_add_step(plan, &step);
    plan->is_exchange = true;
}

void plan_gather(const struct planner *planner, const struct call *call, struct plan *plan)
{
    plan_with_root(&planner->rank_table, call, false, plan);
}

void plan_scatter(const struct planner *planner, const struct call *call, struct plan *plan)
{
    plan_with_root(&planner->rank_table, call, true, plan);
}

static bool is_in_place(const struct plan *plan, const struct call *call, uint32_t part)
{
    if (!plan->extent_count)
        return plan_is_in_place(plan, call);
    const struct extent *in = &call->extents[part], *out = in + plan->first_output_extent;
    return in->bytes && out->bytes &&
           (uintptr_t)call->input + in->offset == (uintptr_t)call->output + out->offset;
}

/* Each part first goes to the rank of this node that has its receiver's local rank. That rank sends
 * the node's parts for each receiver as one piece, which divides the messages by the size of a
 * node. */
static void plan_by_node(const struct rank_table *table, bool in_place, struct plan *plan)
{
    struct team node = table->levels[0].team;
    struct side local = side_of_each(node, LANES_UP, SELF_LANE);
    struct side counterparts = side_of_each(table->counterparts, LANES_UP, SELF_LANE);
    counterparts.items_per_member = (uint16_t)node.count;
    struct part_range parts = {table->first_part_by_node, 1, table->size};
    plan_add_step(plan, &(struct step){.to = local, .parts = parts});
    plan_add_step(plan, &(struct step){.from = local, .to = counterparts, .parts = parts});
    plan_add_step(plan, &(struct step){.from = counterparts, .parts = parts, .follows = in_place});
    plan->has_part_ranks = plan->is_by_level = true;
    plan->packed_items = node.count;
    plan->node_items = table->counterparts.count;
}

void plan_alltoall(const struct planner *planner, const struct call *call, struct plan *plan)
{
    const struct rank_table *table = &planner->rank_table;
    plan->is_exchange = true;
    if (table->counterparts.count && !plan->extent_count &&
        round_up(plan->part_bytes, PACKED_ALIGNMENT) * table->nodes->largest <=
            planner->combined_bytes) {
        plan_by_node(table, plan_is_in_place(plan, call), plan);
        return;
    }
    bool stays = is_in_place(plan, call, table->rank), overwrites = stays;
    for (uint32_t part = 0; part < plan->first_output_extent; part++)
        overwrites |= is_in_place(plan, call, part);
    struct team all = team_of_all(table);
    struct side to = side_of_each(all, LANES_UP, stays ? SELF_NOTHING : SELF_BUFFER);
    struct side from = side_of_each(all, LANES_UP, SELF_NOTHING);
    /* Parts arrive from the ranks before this one. In place, a part must leave before another takes
     * its place, so both steps go the same way. */
    if (table->nodes->count > 1) {
        to.routing = ROUTE_AFTER_SELF;
        from.routing = overwrites ? ROUTE_AFTER_SELF : ROUTE_BEFORE_SELF;
    }
    plan_add_step(plan, &(struct step){.to = to, .parts = every_part(table)});
    plan_add_step(plan,
                  &(struct step){.from = from, .parts = every_part(table), .follows = overwrites});
    plan->gathers_output =
        !overwrites && !plan->extent_count && table->size > 1 && table->nodes->count == 1;
}
