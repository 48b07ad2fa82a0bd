#include "collectives/plan/rank_table.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "lib/status.h"

static bool groups_by_node(const struct rank_table *rank_table, uint32_t level)
{
    return level == 0 && rank_table->joins_nodes;
}

static uint32_t first_unit(const struct level *level, uint32_t group)
{
    return (uint32_t)((uint64_t)group * level->units / level->groups);
}

static uint32_t group_of(const struct level *level, uint32_t unit)
{
    return (uint32_t)((((uint64_t)unit + 1) * level->groups - 1) / level->units);
}

void rank_table_locate(const struct rank_table *rank_table, uint32_t rank,
                       struct position *position)
{
    position->units[0] = rank;
    for (uint32_t l = 0; l < rank_table->level_count; l++) {
        const struct level *level = &rank_table->levels[l];
        uint32_t unit = position->units[l];
        if (groups_by_node(rank_table, l)) {
            position->units[l + 1] = rank_table->topology->node_of[unit];
            position->places[l] = rank_table->topology->node_rank_of[unit];
        } else {
            position->units[l + 1] = group_of(level, unit);
            position->places[l] = unit - first_unit(level, position->units[l + 1]);
        }
    }
}

static uint32_t group_size(const struct rank_table *rank_table, uint32_t l, uint32_t group)
{
    const struct level *level = &rank_table->levels[l];
    return groups_by_node(rank_table, l) ? topology_node_size(rank_table->topology, group)
                                         : first_unit(level, group + 1) - first_unit(level, group);
}

static uint32_t unit_at(const struct rank_table *rank_table, uint32_t l, uint32_t group,
                        uint32_t place)
{
    return groups_by_node(rank_table, l) ? topology_rank_at(rank_table->topology, group, place)
                                         : first_unit(&rank_table->levels[l], group) + place;
}

static chorale_status shape_levels(struct rank_table *rank_table)
{
    const struct topology *topology = rank_table->topology;
    rank_table->joins_nodes = topology->node_count == 1 || topology->largest_node > 1;
    rank_table->parts_per_row = 1;
    for (uint32_t units = rank_table->size, l = 0; l == 0 || units > 1; l++) {
        if (l == MAX_LEVELS)
            return fail(CHORALE_ERR_UNAVAILABLE, "%u nodes are too many", topology->node_count);
        struct level *level = &rank_table->levels[rank_table->level_count++];
        level->owners = level->units = units;
        units = level->groups = groups_by_node(rank_table, l) ? topology->node_count
                                                              : (uint32_t)divide_up(units, FAN_IN);
        for (uint32_t group = 0; group < level->groups; group++)
            level->owners = (uint32_t)min_u64(level->owners, group_size(rank_table, l, group));
        rank_table->parts_per_row *= level->owners;
    }
    return CHORALE_OK;
}

/* The rank that stands in `unit` of level `l` where this rank stands in its own. */
static uint32_t counterpart(const struct rank_table *rank_table, uint32_t l, uint32_t unit)
{
    while (l--)
        unit = unit_at(rank_table, l, unit, rank_table->position.places[l]);
    return unit;
}

static void list_teams(struct rank_table *rank_table)
{
    bool owns = true;
    for (uint32_t l = 0; l < rank_table->level_count; l++) {
        struct team *team = &rank_table->levels[l].team;
        uint32_t group = rank_table->position.units[l + 1];
        team->count = owns ? group_size(rank_table, l, group) : 0;
        team->self = rank_table->position.places[l];
        owns = owns && team->self < rank_table->levels[l].owners;
        if (rank_table->level_count == 1)
            return; /* the team is the start of the roster */
        team->first = rank_table->entry_count;
        for (uint32_t place = 0; place < team->count; place++)
            rank_table->ranks[rank_table->entry_count++] =
                counterpart(rank_table, l, unit_at(rank_table, l, group, place));
        rank_table->ranks[rank_table->entry_count++] = rank_table->rank;
    }
}

/* `behind` counts, for each bench, the ranks so far that do not head it. */
static uint32_t take_seat(const struct rank_table *rank_table, uint32_t rank, uint32_t *behind)
{
    struct position position;
    rank_table_locate(rank_table, rank, &position);
    uint32_t bench = 0;
    bool heads = true;
    for (uint32_t l = rank_table->level_count; l--;) {
        uint32_t owners = rank_table->levels[l].owners;
        bench = bench * owners + position.places[l] % owners;
        heads &= position.places[l] < owners;
    }
    return bench + rank_table->parts_per_row * (heads ? 0 : ++behind[bench]);
}

static chorale_status list_seats(struct rank_table *rank_table, const uint32_t *seat_of)
{
    size_t count = (size_t)rank_table->rows * rank_table->parts_per_row;
    rank_table->part_ranks = malloc(count * sizeof *rank_table->part_ranks);
    if (!rank_table->part_ranks)
        return fail_memory("the roster");
    memset(rank_table->part_ranks, 0xff, count * sizeof *rank_table->part_ranks);
    for (uint32_t rank = 0; rank < rank_table->size; rank++)
        rank_table->part_ranks[seat_of[rank]] = rank;
    struct team *bench = &rank_table->bench;
    *bench =
        (struct team){rank_table->entry_count, 0, rank_table->seat / rank_table->parts_per_row};
    for (size_t seat = rank_table->seat % rank_table->parts_per_row;
         seat < count && rank_table->part_ranks[seat] != NO_PART_RANK;
         seat += rank_table->parts_per_row)
        rank_table->ranks[bench->first + bench->count++] = rank_table->part_ranks[seat];
    rank_table->entry_count += bench->count;
    return CHORALE_OK;
}

static chorale_status deal_seats(struct rank_table *rank_table)
{
    assert(rank_table->parts_per_row > 0);
    uint32_t *seat_of =
        calloc((size_t)rank_table->size + rank_table->parts_per_row, sizeof *seat_of);
    if (!seat_of)
        return fail_memory("the roster");
    bool in_order = true;
    for (uint32_t rank = 0; rank < rank_table->size; rank++) {
        seat_of[rank] = take_seat(rank_table, rank, seat_of + rank_table->size);
        rank_table->rows =
            (uint32_t)max_u64(rank_table->rows, seat_of[rank] / rank_table->parts_per_row + 1);
        in_order &= seat_of[rank] == rank;
    }
    rank_table->seat = seat_of[rank_table->rank];
    chorale_status status =
        in_order && rank_table->rows == 1 ? CHORALE_OK : list_seats(rank_table, seat_of);
    free(seat_of);
    return status;
}

chorale_status rank_table_build(const struct topology *topology, uint32_t rank,
                                struct rank_table *rank_table)
{
    size_t capacity =
        2 * (size_t)topology->size + topology->largest_node + MAX_LEVELS * (FAN_IN + 1);
    *rank_table = (struct rank_table){.topology = topology,
                                      .rank = rank,
                                      .size = topology->size,
                                      .ranks = calloc(capacity, sizeof *rank_table->ranks)};
    if (!rank_table->ranks)
        return fail_memory("the roster");
    for (; rank_table->entry_count < topology->size; rank_table->entry_count++)
        rank_table->ranks[rank_table->entry_count] = rank_table->entry_count;
    chorale_status status = shape_levels(rank_table);
    if (status != CHORALE_OK)
        return status;
    rank_table_locate(rank_table, rank, &rank_table->position);
    list_teams(rank_table);
    return deal_seats(rank_table);
}

void rank_table_free(struct rank_table *rank_table)
{
    free(rank_table->part_ranks);
    free(rank_table->ranks);
    rank_table->part_ranks = rank_table->ranks = NULL;
}
