#include "test/support/checker.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "collectives/algorithms/select.h"
#include "collectives/plan/moves.h"
#include "lib/status.h"
#include "test/support/symbols.h"

#define MOST_LEGS 256

struct rank {
    struct planner planner;
    struct plan plan;
    struct tiling tiling;
    struct extent *extents;
    struct cursor cursors[MAX_STEPS];
    bool in_place;
    uint64_t input_cells, output_cells;
    uint64_t shift;  /* in place: a cell of the output is this cell of the input, less the shift */
    uint32_t *reads; /* by cell of the input */
    symbol *output;  /* 0 where it is unwritten */
    uint64_t bytes_moved[2]; /* received, sent */
};

struct lane {
    uint64_t key;
    const struct step *ends[2]; /* receiver, sender */
    uint64_t pieces[2];
    symbol *slots; /* each is a length, then the cells */
};

struct world {
    const struct check *check;
    struct topology topology;
    struct rank *ranks;
    struct lane *lanes; /* a hash table, for the worker at hand */
    size_t lane_capacity;
    uint32_t worker;
    struct verdict verdict;
};

/* One side of a move. A leg with no lane is the buffer. */
struct move_ends {
    uint32_t count;
    struct lane *lanes[MOST_LEGS];
    uint32_t items[MOST_LEGS];
};

static void *allocate(size_t count, size_t bytes)
{
    void *memory = calloc(count + 1, bytes);
    assert(memory);
    return memory;
}

#define FLAW(world, ...) \
    (*(world)->verdict.flaw \
         ? (void)0 \
         : text_append((world)->verdict.flaw, sizeof(world)->verdict.flaw, __VA_ARGS__))

static size_t slot_length(const struct world *world)
{
    return 1 + world->check->slice_bytes / CELL_BYTES;
}

static uint64_t key_of(uint64_t from, uint64_t to, uint32_t channel)
{
    return 1 + (from << 34 | to << 2 | channel);
}

/* The lane with that key, or the free place for it. */
static struct lane *look_up(const struct world *world, uint64_t key)
{
    size_t index = (key * 0x9e3779b97f4a7c15u >> 20) % world->lane_capacity;
    while (world->lanes[index].key && world->lanes[index].key != key)
        index = (index + 1) % world->lane_capacity;
    return &world->lanes[index];
}

static struct lane *find_lane(struct world *world, uint32_t rank, const struct step *step,
                              uint32_t entry, bool sends)
{
    uint64_t peer = world->ranks[rank].planner.rank_table.ranks[entry];
    uint64_t from = sends ? rank : peer, to = sends ? peer : rank;
    if (peer == rank) /* each entry of a rank for itself is a link of its own */
        to = world->check->size + entry;
    uint32_t channel = (sends ? step->to : step->from).lane_class;
    if (world->topology.node_count == 1 && peer != rank && !world->ranks[rank].plan.is_round_trip &&
        look_up(world, key_of(from, to, channel == LANES_UP ? LANES_DOWN : LANES_UP))->key)
        FLAW(world, "rank %u is on a round trip, and its plan does not say so", rank);
    uint64_t key = key_of(from, to, channel);
    struct lane *lane = look_up(world, key);
    if (!lane->key)
        *lane = (struct lane){
            .key = key,
            .slots = allocate(world->check->depth * slot_length(world), sizeof(symbol))};
    if (lane->ends[sends] && lane->ends[sends] != step)
        FLAW(world, "two steps of rank %u share a lane", rank);
    lane->ends[sends] = step;
    return lane;
}

static symbol *slot_of(const struct world *world, const struct lane *lane, bool sends)
{
    return lane->slots + lane->pieces[sends] % world->check->depth * slot_length(world);
}

struct slice {
    uint64_t input, output;
    struct slice_range span;
};

static struct slice slice_of(const struct world *world, uint32_t rank, const struct step *step,
                             struct cursor cursor, uint32_t item)
{
    const struct rank *self = &world->ranks[rank];
    struct plan_iter walk = {&self->plan, &self->tiling, self->extents,
                             self->planner.rank_table.part_ranks, world->worker};
    struct tile_range tile_range = move_tile_range(&walk, step, cursor, item);
    return (struct slice){tile_range.input + cursor.offset, tile_range.output + cursor.offset,
                          tile_slice(&walk, &tile_range, cursor)};
}

/* Returns whether every lane is ready. */
static bool find_legs(struct world *world, uint32_t rank, const struct step *step,
                      struct cursor cursor, bool sends, struct move_ends *move_ends)
{
    const struct side *side = sends ? &step->to : &step->from;
    uint32_t count = side_end_count(side, move_items(step, cursor, world->check->widest_move));
    if (count > MOST_LEGS || (count > MAX_FAN && count > world->topology.largest_node)) {
        FLAW(world, "a move of rank %u has %u legs", rank, count);
        return false;
    }
    move_ends->count = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct move_end move_end = side_end(side, cursor, i);
        uint32_t item = step_is_paired(step) ? i : 0;
        if (move_end.kind == END_NOTHING ||
            slice_of(world, rank, step, cursor, item).span.is_skipped)
            continue;
        struct lane *lane =
            move_end.kind == END_LANE ? find_lane(world, rank, step, move_end.entry, sends) : NULL;
        if (lane && lane->pieces[1] - lane->pieces[0] == (sends ? world->check->depth : 0))
            return false;
        move_ends->items[move_ends->count] = item;
        move_ends->lanes[move_ends->count++] = lane;
    }
    return true;
}

static symbol read_input(struct world *world, uint32_t rank, uint64_t offset)
{
    struct rank *self = &world->ranks[rank];
    uint64_t cell = offset / CELL_BYTES;
    if (cell >= self->input_cells) {
        FLAW(world, "rank %u reads outside its input", rank);
        return 0;
    }
    self->reads[cell]++;
    return symbol_input(rank, cell);
}

/* A result that depends on the input that it replaces cannot come before that is first read. Any
 * other must be made to wait. */
static void write_output(struct world *world, uint32_t rank, const struct step *step,
                         uint64_t offset, symbol value)
{
    struct rank *self = &world->ranks[rank];
    uint64_t cell = offset / CELL_BYTES, input_cell = cell + self->shift;
    if (cell >= self->output_cells)
        FLAW(world, "rank %u writes outside its output", rank);
    else if (self->output[cell])
        FLAW(world, "rank %u writes byte %" PRIu64 " twice", rank, offset);
    else
        self->output[cell] = value;
    bool depends = collective_traits[world->check->collective].reduces ||
                   value == symbol_input(rank, input_cell);
    if (self->in_place && input_cell < self->input_cells && !depends &&
        !(step->follows && self->reads[input_cell]))
        FLAW(world, "rank %u may overwrite input that it still needs", rank);
}

/* Moves one item's span from the sources to the sinks that belong to it. */
static void move_item(struct world *world, uint32_t rank, const struct step *step, uint32_t item,
                      struct slice slice, const struct move_ends sides[2])
{
    struct slice_range span = slice.span;
    for (uint32_t at = 0; at < span.bytes; at += CELL_BYTES) {
        symbol value = 0;
        for (uint32_t i = 0; i < sides[0].count; i++) {
            const struct lane *lane = sides[0].lanes[i];
            if (sides[0].items[i] != item)
                continue;
            symbol term = lane ? slot_of(world, lane, false)[1 + at / CELL_BYTES]
                               : read_input(world, rank, slice.input + at);
            term = step->scales ? symbol_scale(term) : term;
            value = step->reduces || value ? symbol_add(value, term) : term;
        }
        value = step->reduces ? symbol_close(value, step->divides) : value;
        for (uint32_t i = 0; i < sides[1].count; i++) {
            if (sides[1].items[i] == item && sides[1].lanes[i])
                slot_of(world, sides[1].lanes[i], true)[1 + at / CELL_BYTES] = value;
            else if (sides[1].items[i] == item)
                write_output(world, rank, step, slice.output + at, value);
        }
    }
}

static void finish_piece(struct world *world, uint32_t rank, struct lane *lane, bool sends,
                         uint32_t bytes)
{
    symbol *length = slot_of(world, lane, sends);
    uint64_t from = (lane->key - 1) >> 34;
    if (!sends && *length != bytes)
        FLAW(world, "rank %u takes %u bytes from a piece of %" PRIu64, rank, bytes, *length);
    if (!sends && world->topology.node_of[from] != world->topology.node_of[rank])
        world->verdict.bytes_between_nodes += bytes;
    if ((lane->key - 1) % ((uint64_t)1 << 34) >> 2 < world->check->size)
        world->ranks[rank].bytes_moved[sends] += bytes;
    *length = bytes;
    lane->pieces[sends]++;
}

static bool try_move(struct world *world, uint32_t rank, const struct step *step,
                     struct cursor *cursor)
{
    const struct rank *self = &world->ranks[rank];
    if (cursor_is_done(*cursor, &self->tiling))
        return false;
    uint32_t items = move_items(step, *cursor, world->check->widest_move);
    struct cursor end = *cursor;
    cursor_advance(&end, step, &self->tiling, items);
    struct move_ends sides[2];
    if ((step->follows && !cursor_has_reached(self->cursors[0], end)) ||
        !find_legs(world, rank, step, *cursor, false, &sides[0]) ||
        !find_legs(world, rank, step, *cursor, true, &sides[1]))
        return false;
    for (uint32_t item = 0; item < items; item++) {
        struct slice slice = slice_of(world, rank, step, *cursor, item);
        move_item(world, rank, step, item, slice, sides);
        for (int sends = 0; sends < 2; sends++)
            for (uint32_t i = 0; i < sides[sends].count; i++)
                if (sides[sends].items[i] == item && sides[sends].lanes[i])
                    finish_piece(world, rank, sides[sends].lanes[i], sends, slice.span.bytes);
    }
    *cursor = end;
    return true;
}

static void run_worker(struct world *world)
{
    for (bool moved = true; moved && !*world->verdict.flaw;) {
        moved = false;
        for (uint32_t rank = 0; rank < world->check->size; rank++) {
            struct rank *self = &world->ranks[rank];
            for (uint32_t i = 0; i < self->plan.step_count; i++)
                while (try_move(world, rank, &self->plan.steps[i], &self->cursors[i]))
                    moved = true;
        }
    }
    for (uint32_t rank = 0; rank < world->check->size; rank++) {
        struct rank *self = &world->ranks[rank];
        for (uint32_t i = 0; i < self->plan.step_count; i++)
            if (!cursor_is_done(self->cursors[i], &self->tiling))
                FLAW(world, "deadlock in step %u of rank %u", i, rank);
        memset(self->cursors, 0, sizeof self->cursors);
    }
    for (size_t i = 0; i < world->lane_capacity; i++) {
        if (world->lanes[i].pieces[0] != world->lanes[i].pieces[1])
            FLAW(world, "a piece is left in a lane");
        free(world->lanes[i].slots);
        world->lanes[i] = (struct lane){0};
    }
}

static uint32_t count_links(const struct rank *self, uint32_t size)
{
    bool *is_linked = allocate(size, sizeof *is_linked);
    const struct rank_table *rank_table = &self->planner.rank_table;
    uint32_t links = 0;
    is_linked[rank_table->rank] = true;
    for (uint32_t i = 0; i < 2 * self->plan.step_count; i++) {
        const struct step *step = &self->plan.steps[i / 2];
        const struct side *side = i % 2 ? &step->to : &step->from;
        for (uint32_t member = 0; member < side->count; member++) {
            uint32_t peer = rank_table->ranks[side_member(side, member).entry];
            links += !is_linked[peer];
            is_linked[peer] = true;
        }
    }
    free(is_linked);
    return links;
}

/* A second read of an input that is replaced could come too late. */
static void judge_rank(struct world *world, uint32_t rank)
{
    const struct rank *self = &world->ranks[rank];
    symbol *expected = allocate(self->output_cells, sizeof *expected);
    symbols_expected(world->check, rank, expected);
    for (uint64_t cell = 0; cell < self->output_cells; cell++) {
        symbol value = self->output[cell];
        uint64_t input_cell = cell + self->shift;
        if (self->in_place && input_cell < self->input_cells) {
            if (value && self->reads[input_cell] > 1)
                FLAW(world, "rank %u may overwrite input that it still needs", rank);
            value = value || !expected[cell] ? value : symbol_input(rank, input_cell);
        }
        if (value != expected[cell])
            FLAW(world, "rank %u has a wrong result at byte %" PRIu64, rank, cell * CELL_BYTES);
    }
    free(expected);
    struct verdict *verdict = &world->verdict;
    verdict->most_bytes_received = max_u64(verdict->most_bytes_received, self->bytes_moved[0]);
    verdict->most_steps = (uint32_t)max_u64(verdict->most_steps, self->plan.step_count);
    verdict->most_links =
        (uint32_t)max_u64(verdict->most_links, count_links(self, world->check->size));
    verdict->most_bytes_sent = max_u64(verdict->most_bytes_sent, self->bytes_moved[1]);
}

static struct extent extent_of(struct stretch stretch, uint64_t *buffer_cells)
{
    if (stretch.length)
        *buffer_cells = max_u64(*buffer_cells, stretch.first + stretch.length);
    return (struct extent){stretch.first * CELL_BYTES, stretch.length * CELL_BYTES};
}

/* Sizes the rank's buffers, and makes its call. */
static struct call make_call(const struct check *check, uint32_t rank, struct rank *self)
{
    struct extent *extents = self->extents = allocate(2 * (size_t)check->size, sizeof *extents);
    for (uint32_t peer = 0; peer < check->size; peer++) {
        extents[peer] = extent_of(stretch_given(check, rank, peer), &self->input_cells);
        extents[check->size + peer] =
            extent_of(stretch_taken(check, peer, rank), &self->output_cells);
    }
    self->shift =
        (extents[rank].offset / CELL_BYTES) - extents[check->size + rank].offset / CELL_BYTES;
    if (check->collective == ALLGATHERV)
        memcpy(extents, extents + check->size, check->size * sizeof *extents);
    self->in_place = check->placement == IN_PLACE || (check->placement != APART && rank % 2);
    const uint64_t output = (uint64_t)1 << 40;
    bool is_listed = collective_traits[check->collective].lists;
    return (struct call){
        .collective = check->collective,
        .type = check->type,
        .root = check->root,
        .input = chorale_address(self->in_place ? output - self->shift * CELL_BYTES : 2 * output),
        .output = chorale_address(output),
        .count = is_listed || check->collective == BARRIER
                     ? 0
                     : check->bytes / chorale_type_bytes(check->type),
        .extents = is_listed ? extents : NULL};
}

static void make_rank(struct world *world, uint32_t rank)
{
    const struct check *check = world->check;
    struct rank *self = &world->ranks[rank];
    if (rank_table_build(&world->topology, rank, &self->planner.rank_table) != CHORALE_OK)
        abort();
    self->planner.one_shot_bytes = check->one_shot ? UINT64_MAX : 0;
    struct call call = make_call(check, rank, self);
    self->reads = allocate(self->input_cells, sizeof *self->reads);
    self->output = allocate(self->output_cells, sizeof *self->output);
    plan_call(&self->planner, &call, &self->plan);
    if (check->sabotage)
        check->sabotage(rank, &self->plan);
    if (!call.extents && self->plan.part_bytes != world->ranks[0].plan.part_bytes)
        FLAW(world, "rank %u cuts the message differently", rank);
    self->tiling =
        (struct tiling){.tile_bytes = (call.extents ? variable_tile_bytes : chorale_tile_stride)(
                            self->plan.part_bytes, check->workers),
                        .slice_bytes = check->slice_bytes,
                        .workers = check->workers};
    for (uint32_t i = 0; i < self->plan.step_count; i++)
        world->lane_capacity += self->plan.steps[i].from.count + self->plan.steps[i].to.count;
}

struct verdict check_plans(const struct check *check)
{
    struct world world = {
        .check = check, .ranks = allocate(check->size, sizeof *world.ranks), .lane_capacity = 1};
    if (topology_build(check->nodes, check->size, &world.topology) != CHORALE_OK)
        abort();
    for (uint32_t rank = 0; rank < check->size; rank++)
        make_rank(&world, rank);
    world.lanes = allocate(world.lane_capacity, sizeof *world.lanes);
    for (; world.worker < check->workers; world.worker++)
        run_worker(&world);
    for (uint32_t rank = 0; rank < check->size; rank++) {
        struct rank *self = &world.ranks[rank];
        judge_rank(&world, rank);
        rank_table_free(&self->planner.rank_table);
        free(self->extents);
        free(self->reads);
        free(self->output);
    }
    free(world.lanes);
    free(world.ranks);
    topology_free(&world.topology);
    return world.verdict;
}
