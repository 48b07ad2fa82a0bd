/* The arguments of the kernel executor's kernels. They are passed by value, so a graph owns all
 * that its calls need. */
#ifndef COLLECTIVES_GPU_KERNEL_ARGS_H
#define COLLECTIVES_GPU_KERNEL_ARGS_H

#include <chorale/device/detail/packet.h>

#include "collectives/exec/direct.h"
#include "collectives/exec/shared_lane.h"
#include "collectives/gpu/operands.h"
#include "collectives/gpu/output_progress.h"
#include "collectives/gpu/status.h"
#include "collectives/gpu/transfer_args.h"
#include "collectives/plan/single_hop.h"
#include "collectives/plan/transform.h"

#define WARP_THREADS 32
#define PIPELINE_THREADS 640
#define INTRANODE_THREADS 768
#define INTRANODE_STEPS 3
#define INTRANODE_BUFFER UINT8_MAX
#define UNIT_BYTES 4096 /* the most that one warp has in flight */
#define PACKET_CREWS 4
#define PACKET_CREW_THREADS 256
#define PACKET_THREADS 512 /* at most */
#define FUSED_THREADS 544
#define PACKET_UNIT_BYTES 8
#define STEPWISE_THREADS 512 /* at most */
#define STEPWISE_MEMBERS 16  /* of one side */
#define FEW_EXTENTS 32

/* The packet and intranode kernels have a build for up to each of these numbers of ranks. */
#define FOR_EACH_CAPACITY(X) FOR_EACH_SMALL_CAPACITY(X) X(16) X(72)
#define FOR_EACH_SMALL_CAPACITY(X) X(2) X(4) X(8)

#ifndef __CUDACC__
_Static_assert(WARP_THREADS *PACKET_UNIT_BYTES == CHORALE_PACKET_ROW_BYTES, "a warp sends one row");
#endif

struct gate_args {
    const struct kernel_status *status;
    const struct chorale_link *links; /* by rank within the node */
    uint64_t direct_headers_offset;
    uint32_t rank, size; /* within the node */
};

struct skip_args {
    struct kernel_state state;
    struct chorale_signature signature;
};

/* What the pipeline, stepwise, intranode and multicast kernels all take. */
struct call_args {
    struct kernel_state state;
    struct operands operands;
    uint64_t input, output;
    const struct chorale_link *links;      /* by entry of the rank table */
    const struct chorale_link *node_links; /* those of them that are the node's team */
    struct chorale_lane_set lanes[LANES_PAIR];
    uint64_t direct_headers_offset;
    uint64_t part_bytes; /* 0 with several nodes */
    struct direct_keys keys;
    uint32_t rank, size; /* within the node */
    bool is_one_way;     /* so a rank may finish without receiving from every other */
    bool may_go_direct;  /* it sends the peers its addresses; see exec/direct.h */
    uint8_t opening_lane_class;
    struct tiling tiling;
};

#ifdef __CUDACC__
/* Enters a rooted call in the call log. One thread of each block calls this. */
__device__ __forceinline__ void log_one_way_call(const call_args &call, uint64_t earlier_calls)
{
    if (blockIdx.x == 0 && call.is_one_way)
        call_log_write(&call.state.status->call_log, earlier_calls,
                       signature_numbered(call.operands.signature, earlier_calls));
}
#endif

struct pipeline_args {
    struct call_args call;
    const uint32_t *part_ranks;
    struct chorale_device_sink sink;
    struct shared_lanes shared_lanes;
    struct launch_mark mark;
    bool continues; /* the packet kernel has done the small parts, and has counted the call */
    bool declines;  /* it does O6 of exec/direct.h unless the call goes direct */
    /* The slots of multicast sides: in this rank's copy, and in all of the node's. They lie by lane
     * class, then by the rank that owns their parts, then by worker. */
    char *own_slots, *all_slots;
    uint32_t multicast_workers;
    struct transform transform; /* only for float32_pipeline.cu and row_pipeline.cu */
    /* For row_pipeline.cu. It has the same plan, and goes through the lanes first. The call's own
     * exchange follows with no wait for the peers. */
    struct earlier_exchange {
        uint64_t input, output;
        const struct extent *extents; /* in GPU memory, or NULL if there is none */
    } earlier;
    struct plan plan;
    const struct extent *stored_extents; /* in GPU memory, or NULL if they fit the next field */
    struct extent extents[FEW_EXTENTS];
};

#ifdef __CUDACC__
/* Counts the call, and tells the proxy. One thread of each block calls this. */
__device__ __forceinline__ void end_pipeline_call(const pipeline_args &args, uint64_t calls)
{
    args.call.state.workers[blockIdx.x].calls = calls;
    if (blockIdx.x == 0)
        launch_mark_end(&args.mark);
}
#endif

/* What stepwise.cu takes besides the pipeline's arguments. */
struct stepwise_args {
    uint64_t offset; /* of the packet buffers in an inbox */
    uint32_t half_bytes;
    uint32_t class_pairs;   /* for each lane class, in a half */
    uint32_t tile_bytes;    /* the most that any tile holds, in whole units */
    uint32_t bits;          /* the low bits of all addresses and sizes, joined by `|` */
    uint32_t checking_step; /* the step before which the heads from the node are checked */
};

/* A plan's step for intranode.cu, without the items and ends that it skips. With several items, end
 * i of each side belongs to item i. */
struct intranode_step {
    struct intranode_side {
        uint32_t count, lane_class;
    } sides[2];                  /* from, to */
    uint32_t items, unit_shift;  /* a unit is 1 << unit_shift bytes of one item */
    uint32_t slice_units, units; /* in a slice, and in all */
    uint32_t divisor;
    bool reduces;
    uint64_t accumulated; /* if not 0, it adds whole vectors to this, and stores no output */
};

/* Eight entries of each step's lists, with a byte for each. The kernel's second argument is an
 * array of these, as long as its ranks need. */
struct intranode_lists {
    uint64_t parts[INTRANODE_STEPS];
    uint64_t move_ends[INTRANODE_STEPS][2]; /* entries of the rank table, or INTRANODE_BUFFER */
};

struct intranode_args {
    struct call_args call;
    uint64_t message_bytes, origins[2];
    uint32_t slice_shift, slices;
    uint32_t direct_step;
    struct finished_slices *progress;             /* by block, or NULL */
    struct intranode_step steps[INTRANODE_STEPS]; /* any that are unused have no units */
};

/* What packets.cu and fused.cu know of the communicator. */
struct packet_job {
    struct kernel_state state;
    uint32_t size, rank;
    uint32_t half_bytes;
};

/* One phase of packets.cu: what a rank sends to, or receives from, some peers. */
struct packet_phase {
    uint8_t peers[MAX_GPU_RANKS / CHORALE_PACKET_BATCH]; /* a bit for each */
    uint32_t first_pair; /* where the phase's packets start in a box */
    uint32_t bytes;      /* the largest size for any one peer */
};

/* A plan within one node, as phases for packets.cu:
 *
 * - scatter_send: send parts of the input to peers.
 * - scatter_recv: receive one part from some peers, and reduce it or just keep it.
 * - gather_send: send that result to other peers.
 * - gather_recv: receive parts of the output from peers. */
struct packet_args {
    struct packet_job job;
    struct operands operands;
    uint32_t bits; /* the low bits of all addresses and sizes, joined by `|` */
    bool reduces;
    bool may_run_ahead; /* this rank receives nothing; see packet.h */
    struct packet_phase scatter_send, scatter_recv, gather_send, gather_recv;
    const char *same_input; /* if not NULL, every peer of scatter_send gets this part */

    /* If not NULL, the boxes lie in multicast memory. This is the address of this rank's in all
     * copies, and the next has each block's count of such calls. */
    char *multicast_box;
    uint32_t *multicast_calls;

    const char *reduce_input;
    char *reduce_output; /* may be NULL */

    struct packet_copy {
        const char *from;
        char *to;
        uint32_t bytes;
    } own; /* from the input straight to the output */
};

/* The packet kernel's further arguments are arrays of these two, by rank. A launch takes longer
 * with larger arguments, so the builds for sums go without the second. */
struct packet_boxes {
    char *in, *out; /* the first worker's */
};

struct packet_parts {
    const char *input;
    char *output;
    uint32_t input_bytes, output_bytes;

    /* For the signatures of calls with variable counts. They include parts too large for
     * packets. */
    uint64_t sent_bytes, received_bytes;
};

struct fused_call {
    struct single_hop hop;
    uint32_t tag;                   /* of its signature */
    uint32_t share_bytes;           /* 0 unless it is split */
    uint16_t own_workers, own_rows; /* these two and the next are for when it runs by itself */
    bool splits_alone;
    uint8_t element_shift, vector_type, op;
};

/* The fields of a `struct fusion`, and what fused.cu needs to agree on it. */
struct fused_args {
    struct packet_job job;
    const struct chorale_link *links;
    uint64_t packets_offset;
    uint64_t digest;
    uint64_t *verdicts; /* by block; zeros between launches */
    uint32_t count;
    uint32_t share_pairs; /* from the packets of the inputs to those of the reduced shares */
    bool has_shares;
    uint16_t first_rows[MAX_FUSED_CALLS + 1];
    struct fused_call calls[MAX_FUSED_CALLS];
};

/* The packet kernel's specialisations. The first two are for one-shot sums of the common types,
 * with and without alignment to whole units. The third is for any aligned copy or common sum. */
enum packet_scope { PACKETS_SUM, PACKETS_RAGGED_SUM, PACKETS_COMMON, PACKETS_ANY, PACKET_SCOPES };

#ifndef __CUDACC__
static inline enum packet_scope packet_scope_of(const struct packet_args *args)
{
    if (args->operands.op == OP_PREMUL_SUM ||
        (args->reduces && !operands_are_common_sum(&args->operands)))
        return PACKETS_ANY;
    if (args->same_input && !args->multicast_box &&
        args->operands.signature.count != COUNT_VARIABLE && args->reduces &&
        !args->gather_send.bytes && !args->gather_recv.bytes && !args->own.bytes)
        return args->bits ? PACKETS_RAGGED_SUM : PACKETS_SUM;
    return args->bits ? PACKETS_ANY : PACKETS_COMMON;
}
#endif

#endif
