#include "collectives/plan/rank_table.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "lib/status.h"

static bool groups_by_node(const struct rank_table *table, uint32_t level)
{
    return level == 0 && table->joins_nodes;
}

static uint32_t first_unit(const struct level *level, uint32_t group)
{
    return (uint32_t)((uint64_t)group * level->units / level->groups);
}

static uint32_t group_of(const struct level *level, uint32_t unit)
{
    return (uint32_t)((((uint64_t)unit + 1) * level->groups - 1) / level->units);
}

void rank_table_locate(const struct rank_table *table, uint32_t rank, struct position *position)
{
    position->units[0] = rank;
    for (uint32_t l = 0; l < table->level_count; l++) {
        const struct level *level = &table->levels[l];
        uint32_t unit = position->units[l];
        if (groups_by_node(table, l)) {
            position->units[l + 1] = table->nodes->group_of[unit];
            position->indices[l] = table->nodes->local_rank_of[unit];
        } else {
            position->units[l + 1] = group_of(level, unit);
            position->indices[l] = unit - first_unit(level, position->units[l + 1]);
        }
    }
}

static uint32_t group_size(const struct rank_table *table, uint32_t l, uint32_t group)
{
    const struct level *level = &table->levels[l];
    return groups_by_node(table, l) ? partition_group_size(table->nodes, group)
                                    : first_unit(level, group + 1) - first_unit(level, group);
}

static uint32_t unit_at(const struct rank_table *table, uint32_t l, uint32_t group, uint32_t index)
{
    return groups_by_node(table, l) ? partition_rank_at(table->nodes, group, index)
                                    : first_unit(&table->levels[l], group) + index;
}

static uint32_t count_groups(const struct rank_table *table, uint32_t l, uint32_t units)
{
    if (table->groups)
        return l < table->groups->levels ? table->size / table->groups->sizes[l] : 1;
    return groups_by_node(table, l) ? table->nodes->count : (uint32_t)divide_up(units, FAN_IN);
}

static chorale_status shape_levels(struct rank_table *table)
{
    const struct partition *nodes = table->nodes;
    table->joins_nodes = nodes->count == 1 || nodes->largest > 1;
    table->parts_per_row = 1;
    for (uint32_t units = table->size, l = 0; l == 0 || units > 1; l++) {
        if (l == MAX_LEVELS)
            return fail(CHORALE_ERR_UNAVAILABLE, "%u nodes are too many", nodes->count);
        struct level *level = &table->levels[table->level_count++];
        level->owners = level->units = units;
        units = level->groups = count_groups(table, l, units);
        for (uint32_t group = 0; group < level->groups; group++)
            level->owners = (uint32_t)min_u64(level->owners, group_size(table, l, group));
        table->parts_per_row *= level->owners;
    }
    return CHORALE_OK;
}

/* The rank that has, within `unit` of level `l`, the position that this rank has within its own. */
static uint32_t counterpart(const struct rank_table *table, uint32_t l, uint32_t unit)
{
    while (l--)
        unit = unit_at(table, l, unit, table->position.indices[l]);
    return unit;
}

static void list_teams(struct rank_table *table)
{
    bool owns = true;
    for (uint32_t l = 0; l < table->level_count; l++) {
        struct team *team = &table->levels[l].team;
        uint32_t group = table->position.units[l + 1];
        team->count = owns ? group_size(table, l, group) : 0;
        team->self = table->position.indices[l];
        team->spans_nodes = !groups_by_node(table, l);
        owns = owns && team->self < table->levels[l].owners;
        if (table->level_count == 1)
            return; /* the team is the start of the table */
        team->first = table->entry_count;
        for (uint32_t index = 0; index < team->count; index++)
            table->ranks[table->entry_count++] =
                counterpart(table, l, unit_at(table, l, group, index));
        table->ranks[table->entry_count++] = table->rank;
    }
}

/* `follower_counts` has, for each leader, the other ranks that have joined its group so far. */
static uint32_t assign_part_index(const struct rank_table *table, uint32_t rank,
                                  uint32_t *follower_counts)
{
    struct position position;
    rank_table_locate(table, rank, &position);
    uint32_t column = 0;
    bool is_leader = true;
    for (uint32_t l = table->level_count; l--;) {
        uint32_t owners = table->levels[l].owners;
        column = column * owners + position.indices[l] % owners;
        is_leader &= position.indices[l] < owners;
    }
    return column + table->parts_per_row * (is_leader ? 0 : ++follower_counts[column]);
}

static void list_leader_group(struct rank_table *table, const uint32_t *part_index_of)
{
    size_t count = table->first_part_by_node;
    memset(table->part_ranks, 0xff, count * sizeof *table->part_ranks);
    for (uint32_t rank = 0; rank < table->size; rank++)
        table->part_ranks[part_index_of[rank]] = rank;
    struct team *group = &table->leader_group;
    *group = (struct team){table->entry_count, 0, table->part_index / table->parts_per_row, false};
    for (size_t part_index = table->part_index % table->parts_per_row;
         part_index < count && table->part_ranks[part_index] != NO_PART_RANK;
         part_index += table->parts_per_row)
        table->ranks[group->first + group->count++] = table->part_ranks[part_index];
    table->entry_count += group->count;
}

static void list_counterparts(struct rank_table *table)
{
    const struct partition *nodes = table->nodes;
    table->counterparts = (struct team){table->entry_count, nodes->count, 0, true};
    uint32_t *part_rank = table->part_ranks + table->first_part_by_node;
    for (uint32_t i = 0; i < nodes->count; i++) {
        uint32_t node = (nodes->group_of[table->rank] + i) % nodes->count;
        table->ranks[table->entry_count++] =
            partition_rank_at(nodes, node, nodes->local_rank_of[table->rank]);
        for (uint32_t local_rank = 0; local_rank < nodes->largest; local_rank++)
            *part_rank++ = partition_rank_at(nodes, node, local_rank);
    }
}

static chorale_status list_part_ranks(struct rank_table *table, const uint32_t *part_index_of)
{
    bool has_counterparts = !table->groups && partition_is_grid(table->nodes);
    table->first_part_by_node = table->is_in_rank_order ? 0 : table->rows * table->parts_per_row;
    table->part_rank_count = table->first_part_by_node + (has_counterparts ? table->size : 0);
    if (!table->part_rank_count)
        return CHORALE_OK;
    table->part_ranks = malloc(table->part_rank_count * sizeof *table->part_ranks);
    if (!table->part_ranks)
        return fail_memory("the rank table");
    if (!table->is_in_rank_order)
        list_leader_group(table, part_index_of);
    if (has_counterparts)
        list_counterparts(table);
    return CHORALE_OK;
}

static chorale_status assign_part_indices(struct rank_table *table)
{
    assert(table->parts_per_row > 0);
    uint32_t *part_index_of =
        calloc((size_t)table->size + table->parts_per_row, sizeof *part_index_of);
    if (!part_index_of)
        return fail_memory("the rank table");
    bool in_order = true;
    for (uint32_t rank = 0; rank < table->size; rank++) {
        part_index_of[rank] = assign_part_index(table, rank, part_index_of + table->size);
        table->rows =
            (uint32_t)max_u64(table->rows, part_index_of[rank] / table->parts_per_row + 1);
        in_order &= part_index_of[rank] == rank;
    }
    table->part_index = part_index_of[table->rank];
    table->is_in_rank_order = in_order && table->rows == 1;
    chorale_status status = list_part_ranks(table, part_index_of);
    free(part_index_of);
    return status;
}

static chorale_status build(const struct partition *nodes, const struct pcie_groups *groups,
                            uint32_t rank, struct rank_table *table)
{
    size_t capacity = (groups ? 5 : 2) * (size_t)nodes->size + nodes->largest + nodes->count +
                      MAX_LEVELS * (FAN_IN + 1);
    *table = (struct rank_table){.nodes = nodes,
                                 .groups = groups,
                                 .rank = rank,
                                 .size = nodes->size,
                                 .ranks = calloc(capacity, sizeof *table->ranks)};
    if (!table->ranks)
        return fail_memory("the rank table");
    for (; table->entry_count < nodes->size; table->entry_count++)
        table->ranks[table->entry_count] = table->entry_count;
    chorale_status status = shape_levels(table);
    if (status != CHORALE_OK)
        return status;
    rank_table_locate(table, rank, &table->position);
    list_teams(table);
    return assign_part_indices(table);
}

chorale_status rank_table_build(const struct partition *nodes, uint32_t rank,
                                struct rank_table *table)
{
    return build(nodes, NULL, rank, table);
}

chorale_status rank_table_build_by_groups(const struct partition *innermost,
                                          const struct pcie_groups *groups, uint32_t rank,
                                          struct rank_table *table)
{
    chorale_status status = build(innermost, groups, rank, table);
    if (status != CHORALE_OK)
        return status;
    rank_table_map_all(table);
    uint32_t members = innermost->largest, group = rank / members, index = rank % members;
    table->column = (struct team){table->entry_count, innermost->count, group, false};
    for (uint32_t each = index; each < table->size; each += members)
        table->ranks[table->entry_count++] = each;
    table->chain = (struct team){table->entry_count, !!group + members, !!group + index, false};
    if (group)
        table->ranks[table->entry_count++] = rank - members;
    for (uint32_t member = 0; member < members; member++)
        table->ranks[table->entry_count++] = group * members + member;
    return CHORALE_OK;
}

void rank_table_map_all(struct rank_table *table)
{
    for (uint32_t l = 0; l < table->level_count; l++)
        table->levels[l].team.spans_nodes = false;
    table->counterparts.count = 0;
}

void rank_table_free(struct rank_table *table)
{
    free(table->part_ranks);
    free(table->ranks);
    table->part_ranks = table->ranks = NULL;
}
