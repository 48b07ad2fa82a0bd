#include "collectives/exec/net_layout.h"

#include "collectives/plan/rank_table.h"

/* With smaller pieces, the proxy's rate of posting would limit a 400 Gb/s NIC. */
#define MIN_PIECE_BYTES (128 * KIB)

/* Of a lane that keeps 2 MiB in flight while other slots are being filled and drained. */
#define DEEP_LANE_BYTES (4 * MIB)

/* What one worker moves at a time. Each costs a fence, which smaller slices would not repay. */
#define MIN_SLICE_BYTES (8 * KIB)
#define MAX_SLICE_BYTES (16 * KIB)

/* A lane gets at least this many pieces if they can be large enough, so that the levels overlap. */
#define PIECES_FOR_OVERLAP 16

#define EXCHANGE_BUDGET_BYTES (256 * MIB)
#define MEDIUM_LANES_BYTES (256 * KIB)
#define MAX_TRANSFER_WORKERS 16

/* From this depth on, a lane has enough slots that one credit can wait to be sent along with data.
 */
#define HOLDING_DEPTH 4

_Static_assert(LINK_KINDS < SELF_TEST_LINK, "the put benchmark needs a kind too");

static struct chorale_lane_set add_lanes(uint32_t count, uint64_t slot_bytes, uint64_t depth,
                                         struct net_box_needs *box)
{
    struct chorale_lane_set set = {box->bytes, (uint32_t)round_up(slot_bytes, CHORALE_LINE_BYTES),
                                   (uint32_t)depth};
    box->bytes += count * chorale_lane_bytes(&set);
    box->slots += count * set.depth;
    box->max_held_credits = depth >= HOLDING_DEPTH;
    return set;
}

static void lay_out_transfers(const struct job *job, uint32_t workers, struct net_layout *layout)
{
    const struct settings *settings = &job->settings;
    struct net_transfer_layout *transfers = &layout->transfers;
    layout->boxes[LINK_BASIC] =
        (struct net_box_needs){.bytes = EAGER_SENDS * EAGER_SLOT_STRIDE, .slots = EAGER_SENDS};
    transfers->kinds[LINK_BASIC] = (struct net_transfer_kind){
        add_lanes(1, 4 * KIB, HOLDING_DEPTH, &layout->boxes[LINK_BASIC]), 8 * KIB, 8 * KIB, 1};
    /* The credits of the largest such transfer, which leaves the slots for another. */
    layout->boxes[LINK_BASIC].max_held_credits = 2;

    /* The largest medium transfer grows with the job. So a group that makes a large link to every
     * rank has buffers of its own that are not much smaller than all those links. */
    const struct {
        uint64_t lanes_bytes, max_bytes, min_tile_bytes, max_workers, min_slots;
    } shapes[] = {[LINK_MEDIUM_TRANSFERS] = {MEDIUM_LANES_BYTES,
                                             max_u64(MIN_PIECE_BYTES, job->size * KIB),
                                             MAX_SLICE_BYTES, 4, 4},
                  [LINK_LARGE_TRANSFERS] = {DEEP_LANE_BYTES, UINT64_MAX, MIN_PIECE_BYTES,
                                            MAX_TRANSFER_WORKERS, 8}};
    for (uint32_t kind = LINK_MEDIUM_TRANSFERS; kind < TRANSFER_LINK_KINDS; kind++) {
        uint32_t lanes = (uint32_t)min_u64(workers, shapes[kind].max_workers);
        uint64_t depth = round_down_to_power(max_u64(shapes[kind].min_slots / lanes, 2));
        uint64_t slot_bytes = shapes[kind].lanes_bytes / (lanes * depth);
        transfers->kinds[kind] = (struct net_transfer_kind){
            add_lanes(lanes, setting_or(settings->slot_bytes, slot_bytes),
                      setting_or(settings->depth, depth), &layout->boxes[kind]),
            shapes[kind].max_bytes, (uint32_t)shapes[kind].min_tile_bytes, lanes};
    }

    /* For rdma_tile.h: each slot may have a write, each lane has a frame for its answer, and D4
     * needs every credit. */
    const struct net_transfer_kind *large = &transfers->kinds[LINK_LARGE_TRANSFERS];
    struct net_box_needs *box = &layout->boxes[LINK_LARGE_TRANSFERS];
    box->write_stride = large->lanes.slot_bytes;
    box->slots += large->workers;
    box->max_held_credits = 0;
}

/* CHORALE_SLOT_BYTES is the share of one worker. */
static void add_plan_lanes(const struct job *job, uint32_t workers, enum link_kind kind,
                           uint64_t lane_bytes, struct net_layout *layout)
{
    const struct settings *settings = &job->settings;
    uint64_t slot_bytes = round_down_to_power(clamp_u64(
        lane_bytes / 2, MIN_PIECE_BYTES, max_u64(2 * MIN_PIECE_BYTES, workers * MAX_SLICE_BYTES)));
    uint64_t depth = round_down_to_power(lane_bytes / slot_bytes);
    if (settings->slot_bytes != SETTING_AUTO)
        slot_bytes = min_u64(workers * round_up(settings->slot_bytes, CHORALE_LINE_BYTES), GIB);
    /* The plans of exchanges use only LANES_UP. */
    for (uint32_t lane_class = 0; lane_class < (kind == LINK_EXCHANGES ? 1 : LANES_PAIR);
         lane_class++)
        layout->plan_lanes[kind][lane_class] =
            add_lanes(1, slot_bytes, setting_or(settings->depth, depth), &layout->boxes[kind]);
}

/* A rank's peers in a team share its NIC, so with more of them each lane needs less in flight.
 * Between nodes a team has at most FAN_IN ranks, but a single node is one team of any size. */
static uint64_t hierarchy_lane_bytes(const struct job *job)
{
    uint32_t node_count = job->topology.nodes.count;
    uint64_t team_size = node_count > 1 ? min_u64(node_count, FAN_IN) : job->size;
    if (team_size <= 3)
        return DEEP_LANE_BYTES;
    return max_u64(DEEP_LANE_BYTES / 2 / divide_up(team_size, FAN_IN), 2 * MIN_PIECE_BYTES);
}

void net_layout_derive(const struct job *job, uint32_t workers, struct net_layout *layout)
{
    const struct partition *nodes = &job->topology.nodes;
    *layout = (struct net_layout){.has_node_lanes = nodes->largest > 1};
    lay_out_transfers(job, workers, layout);
    for (uint32_t lane_class = 0; lane_class < LANES_PAIR; lane_class++)
        layout->plan_lanes[LINK_SMALL_PLANS][lane_class] =
            add_lanes(1, 2 * KIB, HOLDING_DEPTH, &layout->boxes[LINK_SMALL_PLANS]);
    /* The proxy can store to host memory itself, which saves most work requests of a small call. */
    layout->boxes[LINK_SMALL_PLANS].stays_in_host_memory = true;
    uint64_t exchange_bytes = EXCHANGE_BUDGET_BYTES / (2 * (uint64_t)job->size);
    add_plan_lanes(job, workers, LINK_EXCHANGES, min_u64(exchange_bytes, DEEP_LANE_BYTES), layout);
    add_plan_lanes(job, workers, LINK_HIERARCHY, hierarchy_lane_bytes(job), layout);
}

uint64_t net_layout_held_bytes(const struct net_layout *layout)
{
    const struct net_transfer_kind *large = &layout->transfers.kinds[LINK_LARGE_TRANSFERS];
    return max_u64((uint64_t)large->workers * large->lanes.depth * large->lanes.slot_bytes,
                   layout->transfers.kinds[LINK_MEDIUM_TRANSFERS].max_bytes);
}

uint64_t net_layout_combined_bytes(const struct net_layout *layout)
{
    uint64_t slot_bytes = layout->plan_lanes[LINK_EXCHANGES][LANES_UP].slot_bytes;
    return min_u64(slot_bytes, MIN_PIECE_BYTES);
}

/* Slices are as large as the slots allow, unless smaller ones give a lane more pieces. If moves of
 * several items share a piece, the slices are made equal, so that the last pieces are not small. */
static void cut_into_pieces(const struct plan *plan, uint64_t slot_bytes, struct tiling *tiling)
{
    uint64_t lane_bytes = plan->packed_items * plan->part_bytes;
    uint64_t piece_bytes = max_u64(lane_bytes / PIECES_FOR_OVERLAP, MIN_PIECE_BYTES);
    uint64_t wanted = max_u64(divide_up(piece_bytes, tiling->workers), MIN_SLICE_BYTES);
    uint64_t slice_bytes = min_u64(tiling->slice_bytes, round_up(wanted, CHORALE_LINE_BYTES));
    if (plan->packed_items > 1)
        slice_bytes = chorale_tile_stride(tiling->tile_bytes,
                                          (uint32_t)divide_up(tiling->tile_bytes, slice_bytes));
    uint64_t move_bytes =
        round_up(clamp_u64(plan->part_bytes, 1, slice_bytes * tiling->workers), PACKED_ALIGNMENT);
    tiling->slice_bytes = (uint32_t)slice_bytes;
    tiling->moves_per_piece = (uint16_t)min_u64(
        min_u64(divide_up(piece_bytes, move_bytes), slot_bytes / move_bytes), UINT16_MAX);
}

enum link_kind net_layout_tile(const struct net_layout *layout, const struct plan *plan,
                               struct tiling *tiling)
{
    uint64_t lane_bytes = net_lane_bytes(plan);
    bool is_small = !plan->extent_count &&
                    lane_bytes <= layout->plan_lanes[LINK_SMALL_PLANS][LANES_UP].slot_bytes;
    enum link_kind kind = is_small            ? LINK_SMALL_PLANS
                          : plan->is_exchange ? LINK_EXCHANGES
                                              : LINK_HIERARCHY;
    uint64_t slot_bytes = layout->plan_lanes[kind][LANES_UP].slot_bytes;
    uint64_t share_bytes = slot_bytes / tiling->workers / CHORALE_LINE_BYTES * CHORALE_LINE_BYTES;
    if (!layout->has_node_lanes || share_bytes < tiling->slice_bytes)
        tiling->slice_bytes = (uint32_t)share_bytes;
    /* A piece has one signature, and the parts of a variable-count call each need their own. */
    if (plan->extent_count)
        tiling->moves_per_piece = 1;
    else if (lane_bytes <= min_u64(slot_bytes, 2 * MIN_PIECE_BYTES))
        tiling->moves_per_piece = UINT16_MAX;
    else
        cut_into_pieces(plan, slot_bytes, tiling);
    return kind;
}
