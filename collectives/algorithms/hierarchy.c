#include "collectives/algorithms/hierarchy.h"

#include <chorale/device/detail/tile.h>

#include "lib/names.h"

/* The climb is filled by hand: zeroing all of it would slow small calls. */
static void begin(const struct rank_table *rank_table, bool one_shot, struct plan *plan,
                  struct hierarchy *hierarchy)
{
    hierarchy->rank_table = rank_table;
    hierarchy->plan = plan;
    hierarchy->levels = rank_table->level_count;
    for (uint32_t l = 0; l < hierarchy->levels; l++) {
        hierarchy->owners[l] = side_of_each(hierarchy_team(hierarchy, l), LANES_UP, SELF_NOTHING);
        hierarchy->owners[l].count = one_shot ? 1 : rank_table->levels[l].owners;
    }
}

static void divide(struct hierarchy *hierarchy, uint32_t parts)
{
    struct part_range share = {0, 1, parts};
    for (hierarchy->height = 0;; hierarchy->height++) {
        const struct side *owners = &hierarchy->owners[hierarchy->height];
        hierarchy->shares[hierarchy->height] = share;
        if (hierarchy->height == hierarchy->levels || owners->self >= owners->count)
            return;
        share.first_part += owners->self * share.part_stride;
        share.part_stride *= owners->count;
        share.items /= owners->count;
    }
}

static void cut_evenly(struct hierarchy *hierarchy)
{
    uint32_t parts = 1;
    for (uint32_t l = 0; l < hierarchy->levels; l++)
        parts *= hierarchy->owners[l].count;
    hierarchy->plan->part_bytes = chorale_tile_stride(hierarchy->plan->message_bytes, parts);
    divide(hierarchy, parts);
}

void hierarchy_start(const struct rank_table *rank_table, bool one_shot, struct plan *plan,
                     struct hierarchy *hierarchy)
{
    begin(rank_table, one_shot, plan, hierarchy);
    cut_evenly(hierarchy);
}

void hierarchy_start_seated(const struct rank_table *rank_table, struct plan *plan,
                            struct hierarchy *hierarchy)
{
    begin(rank_table, false, plan, hierarchy);
    divide(hierarchy, rank_table->rows * rank_table->parts_per_row);
    plan->has_part_ranks = rank_table->part_ranks != NULL;
    plan->is_symmetric = hierarchy->levels == 1;
}

/* A single owner is the one on the root's way, if that can own. At the top, the root's unit has the
 * whole message to give or to take, which fills its links; so it owns everything or nothing. */
void hierarchy_start_rooted(const struct rank_table *rank_table, bool one_shot, bool root_gives,
                            uint32_t root, struct plan *plan, struct hierarchy *hierarchy)
{
    begin(rank_table, one_shot, plan, hierarchy);
    rank_table_locate(rank_table, root, &hierarchy->root);
    for (hierarchy->distance = 0; hierarchy->root.units[hierarchy->distance] !=
                                  rank_table->position.units[hierarchy->distance];)
        hierarchy->distance++;
    for (uint32_t l = 0; l < hierarchy->levels; l++) {
        struct side *owners = &hierarchy->owners[l];
        uint32_t place = hierarchy->root.places[l];
        bool is_top = l + 1 == hierarchy->levels;
        bool gives_across =
            root_gives && hierarchy->levels > 1 && (l > 0 || !rank_table->joins_nodes);
        if (one_shot || (is_top && owners->count <= 2 && !gives_across))
            *owners = side_of_one(hierarchy_team(hierarchy, l),
                                  place % rank_table->levels[l].owners, LANES_UP, SELF_NOTHING);
        else if ((is_top || gives_across) && place < owners->count)
            side_leave_out(owners, place);
    }
    cut_evenly(hierarchy);
}

static struct side owner_side(const struct hierarchy *hierarchy, uint32_t level,
                              enum lane_class lane_class)
{
    struct side side = hierarchy->owners[level];
    side.lane_class = lane_class;
    side.own = level ? SELF_LANE : SELF_NOTHING;
    return side;
}

struct side hierarchy_rootward(const struct hierarchy *hierarchy, uint32_t level,
                               enum lane_class lane_class)
{
    return side_of_one(hierarchy_team(hierarchy, level), hierarchy->root.places[level], lane_class,
                       hierarchy_self_mode(level));
}

struct step hierarchy_reduce(const struct hierarchy *hierarchy, chorale_type type, uint32_t level,
                             enum self_mode own)
{
    /* A narrow type is scaled before its first rounding, so that a sum cannot overflow it. */
    uint32_t dividing_level = type_is_narrow(type) ? 0 : hierarchy->levels - 1;
    return (struct step){.from = side_of_team(hierarchy_team(hierarchy, level), LANES_UP, own),
                         .parts = hierarchy->shares[level < hierarchy->height ? level + 1 : level],
                         .reduces = true,
                         .scales = level == 0,
                         .divides = level == dividing_level};
}

struct step hierarchy_collect(const struct hierarchy *hierarchy, uint32_t level)
{
    return (struct step){.from = owner_side(hierarchy, level, LANES_DOWN),
                         .parts = hierarchy->shares[level]};
}

void hierarchy_hand_over(const struct hierarchy *hierarchy, struct step step, uint32_t level)
{
    step.parts = hierarchy->shares[level];
    step.to = owner_side(hierarchy, level, LANES_UP);
    plan_add_step(hierarchy->plan, &step);
}

struct step hierarchy_up(const struct hierarchy *hierarchy, chorale_type type, uint32_t levels)
{
    struct step step = {.parts = hierarchy->shares[0]};
    for (uint32_t l = 0; l < levels && l <= hierarchy->height; l++) {
        hierarchy_hand_over(hierarchy, step, l);
        step = hierarchy_reduce(hierarchy, type, l, hierarchy_self_mode(l));
    }
    return step;
}

void hierarchy_down(const struct hierarchy *hierarchy, struct step step, uint32_t levels)
{
    if (hierarchy->height < levels)
        step = hierarchy_collect(hierarchy, levels = hierarchy->height);
    while (levels--) {
        step.to = side_of_team(hierarchy_team(hierarchy, levels), LANES_DOWN,
                               hierarchy_self_mode(levels));
        plan_add_step(hierarchy->plan, &step);
        step = hierarchy_collect(hierarchy, levels);
    }
    plan_add_step(hierarchy->plan, &step);
}
