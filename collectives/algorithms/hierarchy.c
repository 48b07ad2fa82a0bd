#include "collectives/algorithms/hierarchy.h"

#include <chorale/device/detail/tile.h>

#include "lib/names.h"

/* Sets the fields one by one: zeroing the whole struct would slow small calls. */
static void begin(const struct rank_table *table, bool one_shot, struct plan *plan,
                  struct hierarchy *hierarchy)
{
    hierarchy->table = table;
    hierarchy->plan = plan;
    hierarchy->levels = table->level_count;
    for (uint32_t l = 0; l < hierarchy->levels; l++) {
        hierarchy->owners[l] = side_of_each(hierarchy_team(hierarchy, l), LANES_UP, SELF_NOTHING);
        hierarchy->owners[l].count = one_shot ? 1 : table->levels[l].owners;
    }
}

static void assign_parts(struct hierarchy *hierarchy, uint32_t parts)
{
    struct part_range range = {0, 1, parts};
    for (hierarchy->height = 0;; hierarchy->height++) {
        const struct side *owners = &hierarchy->owners[hierarchy->height];
        hierarchy->parts[hierarchy->height] = range;
        if (hierarchy->height == hierarchy->levels || owners->self >= owners->count)
            return;
        range.first_part += owners->self * range.part_stride;
        range.part_stride *= owners->count;
        range.items /= owners->count;
    }
}

static void cut_evenly(struct hierarchy *hierarchy)
{
    uint32_t parts = 1;
    for (uint32_t l = 0; l < hierarchy->levels; l++)
        parts *= hierarchy->owners[l].count;
    hierarchy->plan->part_bytes = chorale_tile_stride(hierarchy->plan->message_bytes, parts);
    assign_parts(hierarchy, parts);
}

void hierarchy_start(const struct rank_table *table, bool one_shot, struct plan *plan,
                     struct hierarchy *hierarchy)
{
    begin(table, one_shot, plan, hierarchy);
    cut_evenly(hierarchy);
}

void hierarchy_start_by_rank(const struct rank_table *table, struct plan *plan,
                             struct hierarchy *hierarchy)
{
    begin(table, false, plan, hierarchy);
    assign_parts(hierarchy, table->rows * table->parts_per_row);
    plan->has_part_ranks = table->part_ranks != NULL;
    plan->is_symmetric = hierarchy->levels == 1;
}

/* A single owner is the member with the root's index, modulo the owners. At the top, the root's
 * unit sends or receives the whole message, which fills its links; so it owns everything or
 * nothing. */
void hierarchy_start_rooted(const struct rank_table *table, bool one_shot, bool root_sends,
                            uint32_t root, struct plan *plan, struct hierarchy *hierarchy)
{
    begin(table, one_shot, plan, hierarchy);
    rank_table_locate(table, root, &hierarchy->root);
    for (hierarchy->distance = 0;
         hierarchy->root.units[hierarchy->distance] != table->position.units[hierarchy->distance];)
        hierarchy->distance++;
    for (uint32_t l = 0; l < hierarchy->levels; l++) {
        struct side *owners = &hierarchy->owners[l];
        uint32_t index = hierarchy->root.indices[l];
        bool is_top = l + 1 == hierarchy->levels;
        bool sends_between_nodes =
            root_sends && hierarchy->levels > 1 && (l > 0 || !table->joins_nodes);
        if (one_shot || (is_top && owners->count <= 2 && !sends_between_nodes))
            *owners = side_of_one(hierarchy_team(hierarchy, l), index % table->levels[l].owners,
                                  LANES_UP, SELF_NOTHING);
        else if ((is_top || sends_between_nodes) && index < owners->count)
            side_leave_out(owners, index);
    }
    cut_evenly(hierarchy);
}

static struct side owner_side(const struct hierarchy *hierarchy, uint32_t level,
                              enum lane_class lane_class)
{
    struct side side = hierarchy->owners[level];
    side.lane_class = lane_class;
    side.self_mode = level ? SELF_LANE : SELF_NOTHING;
    return side;
}

struct side hierarchy_toward_root(const struct hierarchy *hierarchy, uint32_t level,
                                  enum lane_class lane_class)
{
    return side_of_one(hierarchy_team(hierarchy, level), hierarchy->root.indices[level], lane_class,
                       hierarchy_self_mode(level));
}

struct step hierarchy_reduce(const struct hierarchy *hierarchy, chorale_type type, uint32_t level,
                             enum self_mode self_mode)
{
    /* A narrow type is scaled before its first rounding, so that a sum cannot overflow it. */
    uint32_t dividing_level = type_is_narrow(type) ? 0 : hierarchy->levels - 1;
    return (struct step){.from =
                             side_of_team(hierarchy_team(hierarchy, level), LANES_UP, self_mode),
                         .parts = hierarchy->parts[level < hierarchy->height ? level + 1 : level],
                         .reduces = true,
                         .scales = level == 0,
                         .divides = level == dividing_level};
}

struct step hierarchy_from_owners(const struct hierarchy *hierarchy, uint32_t level)
{
    return (struct step){.from = owner_side(hierarchy, level, LANES_DOWN),
                         .parts = hierarchy->parts[level]};
}

void hierarchy_send_to_owners(const struct hierarchy *hierarchy, struct step step, uint32_t level)
{
    step.parts = hierarchy->parts[level];
    step.to = owner_side(hierarchy, level, LANES_UP);
    plan_add_step(hierarchy->plan, &step);
}

struct step hierarchy_up(const struct hierarchy *hierarchy, chorale_type type, uint32_t levels)
{
    struct step step = {.parts = hierarchy->parts[0]};
    for (uint32_t l = 0; l < levels && l <= hierarchy->height; l++) {
        hierarchy_send_to_owners(hierarchy, step, l);
        step = hierarchy_reduce(hierarchy, type, l, hierarchy_self_mode(l));
    }
    return step;
}

void hierarchy_down(const struct hierarchy *hierarchy, struct step step, uint32_t levels)
{
    if (hierarchy->height < levels)
        step = hierarchy_from_owners(hierarchy, levels = hierarchy->height);
    while (levels--) {
        step.to = side_of_team(hierarchy_team(hierarchy, levels), LANES_DOWN,
                               hierarchy_self_mode(levels));
        plan_add_step(hierarchy->plan, &step);
        step = hierarchy_from_owners(hierarchy, levels);
    }
    plan_add_step(hierarchy->plan, &step);
}
