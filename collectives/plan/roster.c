#include "collectives/plan/roster.h"

#include <stdbool.h>
#include <stdlib.h>

#include "lib/status.h"

/* Tier 0 groups ranks into nodes, whether or not that is a level. Each further tier groups the
 * groups of the one below. */
struct tier {
    uint32_t units, groups;
    uint32_t place; /* of this rank's unit in its group */
};

static uint32_t first_unit(const struct tier *tier, uint32_t group)
{
    return (uint32_t)((uint64_t)group * tier->units / tier->groups);
}

static uint32_t group_of(const struct tier *tier, uint32_t unit)
{
    return (uint32_t)((((uint64_t)unit + 1) * tier->groups - 1) / tier->units);
}

/* The rank that stands in `unit` of tier `above` where this rank stands in its own. */
static uint32_t counterpart(const struct topology *topology, const struct tier *tiers,
                            uint32_t above, uint32_t unit)
{
    for (uint32_t tier = above - 1; tier > 0; tier--)
        unit = first_unit(&tiers[tier], unit) + tiers[tier].place;
    return topology_rank_at(topology, unit, tiers[0].place);
}

static void add_node_level(const struct topology *topology, struct roster *roster)
{
    uint32_t node = topology->node_of[roster->rank];
    struct level *level = &roster->levels[roster->level_count++];
    *level = (struct level){.owners = UINT32_MAX,
                            .count = topology_node_size(topology, node),
                            .self = topology->place_of[roster->rank]};
    for (uint32_t other = 0; other < topology->node_count; other++)
        level->owners = (uint32_t)min_u64(level->owners, topology_node_size(topology, other));
    if (topology->node_count == 1)
        return; /* the team is the start of the roster */
    level->first = roster->entry_count;
    for (uint32_t place = 0; place < level->count; place++)
        roster->ranks[roster->entry_count++] = topology_rank_at(topology, node, place);
}

static chorale_status add_upper_levels(const struct topology *topology, struct roster *roster)
{
    struct tier tiers[MAX_LEVELS] = {
        {topology->size, topology->node_count, topology->place_of[roster->rank]}};
    uint32_t unit = topology->node_of[roster->rank];
    bool owns = !roster->level_count || roster->levels[0].self < roster->levels[0].owners;
    for (uint32_t t = 1; tiers[t - 1].groups > 1; t++) {
        if (t == MAX_LEVELS)
            return fail(CHORALE_ERR_UNAVAILABLE, "%u nodes are too many", topology->node_count);
        struct tier *tier = &tiers[t];
        tier->units = tiers[t - 1].groups;
        tier->groups = (uint32_t)divide_up(tier->units, FAN_IN);
        uint32_t group = group_of(tier, unit), first = first_unit(tier, group);
        tier->place = unit - first;
        struct level *level = &roster->levels[roster->level_count++];
        *level = (struct level){.owners = tier->units / tier->groups,
                                .first = roster->entry_count,
                                .count = owns ? first_unit(tier, group + 1) - first : 0,
                                .self = tier->place};
        for (uint32_t i = 0; i < level->count; i++)
            roster->ranks[roster->entry_count++] = counterpart(topology, tiers, t, first + i);
        owns = owns && level->self < level->owners;
        unit = group;
    }
    return CHORALE_OK;
}

chorale_status roster_build(const struct topology *topology, uint32_t rank, struct roster *roster)
{
    size_t capacity = (size_t)topology->size + topology->largest_node + MAX_LEVELS * FAN_IN;
    *roster = (struct roster){
        .rank = rank, .size = topology->size, .ranks = calloc(capacity, sizeof *roster->ranks)};
    if (!roster->ranks)
        return fail_memory("the roster");
    for (; roster->entry_count < topology->size; roster->entry_count++)
        roster->ranks[roster->entry_count] = roster->entry_count;
    if (topology->node_count == 1 || topology->largest_node > 1)
        add_node_level(topology, roster);
    return add_upper_levels(topology, roster);
}

void roster_free(struct roster *roster)
{
    free(roster->ranks);
    roster->ranks = NULL;
}
