#include "test/support/checker.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "collectives/plan/moves.h"
#include "lib/status.h"
#include "test/support/symbols.h"

#define MOST_LEGS 256

struct rank {
    struct planner planner;
    struct plan plan;
    struct cursor cursors[MAX_STEPS];
    bool in_place;
    uint64_t input_cell; /* where the input lies in the output, if in place */
    uint32_t *reads;     /* by cell of the input */
    symbol *output;      /* 0 where it is unwritten */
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
    struct tiling tiling;
    uint64_t input_cells, output_cells;
    struct rank *ranks;
    struct lane *lanes; /* a hash table, for the worker at hand */
    size_t lane_capacity;
    uint32_t worker;
    struct verdict verdict;
};

/* One side of a move. A leg with no lane is the buffer. */
struct legs {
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
    return 1 + world->tiling.slice_bytes / CELL_BYTES;
}

static struct lane *find_lane(struct world *world, uint32_t rank, const struct step *step,
                              uint32_t entry, bool sends)
{
    uint64_t peer = world->ranks[rank].planner.roster.ranks[entry];
    uint64_t from = sends ? rank : peer, to = sends ? peer : rank;
    if (peer == rank) /* each entry of a rank for itself is a link of its own */
        to = world->check->size + entry;
    uint64_t key = 1 + (from << 34 | to << 2 | (sends ? step->to : step->from).channel);
    size_t index = (key * 0x9e3779b97f4a7c15u >> 20) % world->lane_capacity;
    while (world->lanes[index].key && world->lanes[index].key != key)
        index = (index + 1) % world->lane_capacity;
    struct lane *lane = &world->lanes[index];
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

/* Returns whether every lane is ready. */
static bool find_legs(struct world *world, uint32_t rank, const struct step *step,
                      struct cursor cursor, bool sends, struct legs *legs)
{
    const struct side *side = sends ? &step->to : &step->from;
    uint32_t count = side_leg_count(side, move_items(step, cursor, world->check->widest_move));
    if (count > MOST_LEGS || (count > MAX_FAN && count > world->topology.largest_node)) {
        FLAW(world, "a move of rank %u has %u legs", rank, count);
        return false;
    }
    legs->count = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct leg leg = side_leg(side, cursor, i);
        if (leg.kind == LEG_NOTHING || move_skips(step, cursor, i))
            continue;
        struct lane *lane =
            leg.kind == LEG_LANE ? find_lane(world, rank, step, leg.entry, sends) : NULL;
        if (lane && lane->pieces[1] - lane->pieces[0] == (sends ? world->check->depth : 0))
            return false;
        legs->items[legs->count] = step_is_paired(step) ? i : 0;
        legs->lanes[legs->count++] = lane;
    }
    return true;
}

static symbol read_input(struct world *world, uint32_t rank, uint64_t offset)
{
    struct rank *self = &world->ranks[rank];
    uint64_t cell = (offset - self->plan.input_origin) / CELL_BYTES;
    if (offset < self->plan.input_origin || cell >= world->input_cells) {
        FLAW(world, "rank %u reads outside its input", rank);
        return 0;
    }
    self->reads[cell]++;
    return symbol_input(rank, cell);
}

static void write_output(struct world *world, uint32_t rank, uint64_t offset, symbol value)
{
    uint64_t cell = offset / CELL_BYTES;
    if (cell >= world->output_cells)
        FLAW(world, "rank %u writes outside its output", rank);
    else if (world->ranks[rank].output[cell])
        FLAW(world, "rank %u writes byte %" PRIu64 " twice", rank, offset);
    else
        world->ranks[rank].output[cell] = value;
}

/* Moves one item's span from the sources to the sinks that belong to it. */
static void move_item(struct world *world, uint32_t rank, const struct step *step, uint32_t item,
                      struct span span, const struct legs sides[2])
{
    for (uint32_t at = 0; at < span.bytes; at += CELL_BYTES) {
        symbol value = 0;
        for (uint32_t i = 0; i < sides[0].count; i++) {
            const struct lane *lane = sides[0].lanes[i];
            if (sides[0].items[i] != item)
                continue;
            symbol term = lane ? slot_of(world, lane, false)[1 + at / CELL_BYTES]
                               : read_input(world, rank, span.offset + at);
            value = step->folds || value ? symbol_add(value, term) : term;
        }
        value = step->folds ? symbol_close(value, step->divides) : value;
        for (uint32_t i = 0; i < sides[1].count; i++) {
            if (sides[1].items[i] == item && sides[1].lanes[i])
                slot_of(world, sides[1].lanes[i], true)[1 + at / CELL_BYTES] = value;
            else if (sides[1].items[i] == item)
                write_output(world, rank, span.offset + at, value);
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
    *length = bytes;
    lane->pieces[sends]++;
}

static bool try_move(struct world *world, uint32_t rank, const struct step *step,
                     struct cursor *cursor)
{
    const struct plan *plan = &world->ranks[rank].plan;
    struct legs sides[2];
    if (cursor_is_done(*cursor, &world->tiling) ||
        !find_legs(world, rank, step, *cursor, false, &sides[0]) ||
        !find_legs(world, rank, step, *cursor, true, &sides[1]))
        return false;
    uint32_t items = move_items(step, *cursor, world->check->widest_move);
    for (uint32_t item = 0; item < items; item++) {
        struct span span = move_span(plan, step, &world->tiling, world->worker, *cursor, item);
        move_item(world, rank, step, item, span, sides);
        for (int sends = 0; sends < 2; sends++)
            for (uint32_t i = 0; i < sides[sends].count; i++)
                if (sides[sends].items[i] == item && sides[sends].lanes[i])
                    finish_piece(world, rank, sides[sends].lanes[i], sends, span.bytes);
    }
    cursor_advance(cursor, step, &world->tiling, items);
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
            if (!cursor_is_done(self->cursors[i], &world->tiling))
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

/* A right result that replaces an input depends on it, so it is written after that input is first
 * read. Any other read could come too late. */
static void judge_cell(struct world *world, uint32_t rank, uint64_t cell, symbol expected)
{
    const struct rank *self = &world->ranks[rank];
    symbol value = self->output[cell];
    uint64_t input_cell = cell - self->input_cell;
    if (self->in_place && input_cell < world->input_cells) {
        if (value && self->reads[input_cell] > 1)
            FLAW(world, "rank %u may overwrite input that it still needs", rank);
        value = value ? value : symbol_input(rank, input_cell);
    }
    if (value != expected)
        FLAW(world, "rank %u has a wrong result at byte %" PRIu64, rank, cell * CELL_BYTES);
}

static void make_rank(struct world *world, uint32_t rank)
{
    const struct check *check = world->check;
    struct rank *self = &world->ranks[rank];
    if (roster_build(&world->topology, rank, &self->planner.roster) != CHORALE_OK)
        abort();
    self->planner.one_shot_bytes = check->one_shot ? UINT64_MAX : 0;
    self->in_place = check->placement == IN_PLACE || (check->placement != APART && rank % 2);
    self->input_cell = check->collective == ALLGATHER ? rank * world->input_cells : 0;
    self->reads = allocate(world->input_cells, sizeof *self->reads);
    self->output = allocate(world->output_cells, CELL_BYTES); /* so that it has real addresses */
    struct call call = {.collective = check->collective,
                        .type = check->type,
                        .input = self->in_place
                                     ? (char *)self->output + self->input_cell * CELL_BYTES
                                     : (char *)self->reads,
                        .output = self->output,
                        .count = check->bytes / chorale_type_bytes(check->type)};
    plan_call(&self->planner, &call, &self->plan);
    if (check->sabotage)
        check->sabotage(rank, &self->plan);
    if (self->plan.part_bytes != world->ranks[0].plan.part_bytes)
        FLAW(world, "rank %u cuts the message differently", rank);
    for (uint32_t i = 0; i < self->plan.step_count; i++)
        world->lane_capacity += self->plan.steps[i].from.count + self->plan.steps[i].to.count;
}

struct verdict check_plans(const struct check *check)
{
    struct world world = {.check = check,
                          .input_cells = check->bytes / CELL_BYTES,
                          .ranks = allocate(check->size, sizeof *world.ranks),
                          .lane_capacity = 1};
    world.output_cells = world.input_cells * (check->collective == ALLGATHER ? check->size : 1);
    if (topology_build(check->nodes, check->size, &world.topology) != CHORALE_OK)
        abort();
    for (uint32_t rank = 0; rank < check->size; rank++)
        make_rank(&world, rank);
    world.tiling =
        (struct tiling){chorale_tile_stride(world.ranks[0].plan.part_bytes, check->workers),
                        check->slice_bytes, check->workers};
    world.lanes = allocate(world.lane_capacity, sizeof *world.lanes);
    for (; world.worker < check->workers; world.worker++)
        run_worker(&world);
    for (uint64_t cell = 0; cell < world.output_cells; cell++) {
        symbol expected = symbol_expected(check, cell);
        for (uint32_t rank = 0; rank < check->size; rank++)
            judge_cell(&world, rank, cell, expected);
    }
    for (uint32_t rank = 0; rank < check->size; rank++) {
        roster_free(&world.ranks[rank].planner.roster);
        free(world.ranks[rank].reads);
        free(world.ranks[rank].output);
    }
    free(world.lanes);
    free(world.ranks);
    topology_free(&world.topology);
    return world.verdict;
}
