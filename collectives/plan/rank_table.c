#include "collectives/plan/rank_table.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "lib/status.h"

static bool groups_by_node(const struct roster *roster, uint32_t level)
{
    return level == 0 && roster->joins_nodes;
}

static uint32_t first_unit(const struct level *level, uint32_t group)
{
    return (uint32_t)((uint64_t)group * level->units / level->groups);
}

static uint32_t group_of(const struct level *level, uint32_t unit)
{
    return (uint32_t)((((uint64_t)unit + 1) * level->groups - 1) / level->units);
}

void roster_locate(const struct roster *roster, uint32_t rank, struct position *position)
{
    position->units[0] = rank;
    for (uint32_t l = 0; l < roster->level_count; l++) {
        const struct level *level = &roster->levels[l];
        uint32_t unit = position->units[l];
        if (groups_by_node(roster, l)) {
            position->units[l + 1] = roster->topology->node_of[unit];
            position->places[l] = roster->topology->place_of[unit];
        } else {
            position->units[l + 1] = group_of(level, unit);
            position->places[l] = unit - first_unit(level, position->units[l + 1]);
        }
    }
}

static uint32_t group_size(const struct roster *roster, uint32_t l, uint32_t group)
{
    const struct level *level = &roster->levels[l];
    return groups_by_node(roster, l) ? topology_node_size(roster->topology, group)
                                     : first_unit(level, group + 1) - first_unit(level, group);
}

static uint32_t unit_at(const struct roster *roster, uint32_t l, uint32_t group, uint32_t place)
{
    return groups_by_node(roster, l) ? topology_rank_at(roster->topology, group, place)
                                     : first_unit(&roster->levels[l], group) + place;
}

static chorale_status shape_levels(struct roster *roster)
{
    const struct topology *topology = roster->topology;
    roster->joins_nodes = topology->node_count == 1 || topology->largest_node > 1;
    roster->row_seats = 1;
    for (uint32_t units = roster->size, l = 0; l == 0 || units > 1; l++) {
        if (l == MAX_LEVELS)
            return fail(CHORALE_ERR_UNAVAILABLE, "%u nodes are too many", topology->node_count);
        struct level *level = &roster->levels[roster->level_count++];
        level->owners = level->units = units;
        units = level->groups =
            groups_by_node(roster, l) ? topology->node_count : (uint32_t)divide_up(units, FAN_IN);
        for (uint32_t group = 0; group < level->groups; group++)
            level->owners = (uint32_t)min_u64(level->owners, group_size(roster, l, group));
        roster->row_seats *= level->owners;
    }
    return CHORALE_OK;
}

/* The rank that stands in `unit` of level `l` where this rank stands in its own. */
static uint32_t counterpart(const struct roster *roster, uint32_t l, uint32_t unit)
{
    while (l--)
        unit = unit_at(roster, l, unit, roster->position.places[l]);
    return unit;
}

static void list_teams(struct roster *roster)
{
    bool owns = true;
    for (uint32_t l = 0; l < roster->level_count; l++) {
        struct team *team = &roster->levels[l].team;
        uint32_t group = roster->position.units[l + 1];
        team->count = owns ? group_size(roster, l, group) : 0;
        team->self = roster->position.places[l];
        owns = owns && team->self < roster->levels[l].owners;
        if (roster->level_count == 1)
            return; /* the team is the start of the roster */
        team->first = roster->entry_count;
        for (uint32_t place = 0; place < team->count; place++)
            roster->ranks[roster->entry_count++] =
                counterpart(roster, l, unit_at(roster, l, group, place));
        roster->ranks[roster->entry_count++] = roster->rank;
    }
}

/* `behind` counts, for each bench, the ranks so far that do not head it. */
static uint32_t take_seat(const struct roster *roster, uint32_t rank, uint32_t *behind)
{
    struct position position;
    roster_locate(roster, rank, &position);
    uint32_t bench = 0;
    bool heads = true;
    for (uint32_t l = roster->level_count; l--;) {
        uint32_t owners = roster->levels[l].owners;
        bench = bench * owners + position.places[l] % owners;
        heads &= position.places[l] < owners;
    }
    return bench + roster->row_seats * (heads ? 0 : ++behind[bench]);
}

static chorale_status list_seats(struct roster *roster, const uint32_t *seat_of)
{
    size_t count = (size_t)roster->rows * roster->row_seats;
    roster->seats = malloc(count * sizeof *roster->seats);
    if (!roster->seats)
        return fail_memory("the roster");
    memset(roster->seats, 0xff, count * sizeof *roster->seats);
    for (uint32_t rank = 0; rank < roster->size; rank++)
        roster->seats[seat_of[rank]] = rank;
    struct team *bench = &roster->bench;
    *bench = (struct team){roster->entry_count, 0, roster->seat / roster->row_seats};
    for (size_t seat = roster->seat % roster->row_seats;
         seat < count && roster->seats[seat] != EMPTY_SEAT; seat += roster->row_seats)
        roster->ranks[bench->first + bench->count++] = roster->seats[seat];
    roster->entry_count += bench->count;
    return CHORALE_OK;
}

static chorale_status deal_seats(struct roster *roster)
{
    assert(roster->row_seats > 0);
    uint32_t *seat_of = calloc((size_t)roster->size + roster->row_seats, sizeof *seat_of);
    if (!seat_of)
        return fail_memory("the roster");
    bool in_order = true;
    for (uint32_t rank = 0; rank < roster->size; rank++) {
        seat_of[rank] = take_seat(roster, rank, seat_of + roster->size);
        roster->rows = (uint32_t)max_u64(roster->rows, seat_of[rank] / roster->row_seats + 1);
        in_order &= seat_of[rank] == rank;
    }
    roster->seat = seat_of[roster->rank];
    chorale_status status =
        in_order && roster->rows == 1 ? CHORALE_OK : list_seats(roster, seat_of);
    free(seat_of);
    return status;
}

chorale_status roster_build(const struct topology *topology, uint32_t rank, struct roster *roster)
{
    size_t capacity =
        2 * (size_t)topology->size + topology->largest_node + MAX_LEVELS * (FAN_IN + 1);
    *roster = (struct roster){.topology = topology,
                              .rank = rank,
                              .size = topology->size,
                              .ranks = calloc(capacity, sizeof *roster->ranks)};
    if (!roster->ranks)
        return fail_memory("the roster");
    for (; roster->entry_count < topology->size; roster->entry_count++)
        roster->ranks[roster->entry_count] = roster->entry_count;
    chorale_status status = shape_levels(roster);
    if (status != CHORALE_OK)
        return status;
    roster_locate(roster, rank, &roster->position);
    list_teams(roster);
    return deal_seats(roster);
}

void roster_free(struct roster *roster)
{
    free(roster->seats);
    free(roster->ranks);
    roster->seats = roster->ranks = NULL;
}
