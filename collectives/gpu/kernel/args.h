/* The kernels' arguments. They travel by value, so a graph owns all that its calls need. */
#ifndef COLLECTIVES_GPU_KERNEL_ARGS_H
#define COLLECTIVES_GPU_KERNEL_ARGS_H

#include <chorale/device/detail/packet.h>

#include "collectives/exec/direct.h"
#include "collectives/gpu/operands.h"
#include "collectives/gpu/status.h"
#include "collectives/gpu/transfer_args.h"

#define GATE_THREADS 32
#define PIPELINE_THREADS 640
#define INTRANODE_THREADS 768
#define INTRANODE_RANKS 8
#define INTRANODE_STEPS 3
#define INTRANODE_BUFFER INTRANODE_RANKS
#define UNIT_BYTES 4096 /* the most that one warp moves at a time */
#define PACKET_CREWS 4
#define PACKET_CREW_THREADS 256
#define PACKET_THREADS 512 /* at most */
#define PACKET_UNIT_BYTES 8
#define FEW_EXTENTS 32
#define MAX_EXTENTS (2 * CHORALE_MAX_GPU_RANKS_V)

#ifndef __CUDACC__
_Static_assert(32 * PACKET_UNIT_BYTES == CHORALE_PACKET_ROW_BYTES, "a warp sends one row");
#endif

struct gate_args {
    const struct kernel_status *status;
    const struct chorale_link *links; /* by rank */
    uint64_t mailboxes_offset;
    uint32_t rank, size;
};

struct skip_args {
    struct kernel_state state;
    struct chorale_signature signature;
};

/* For the kernels that run a plan through lanes, or direct. */
struct call_args {
    struct kernel_state state;
    struct operands operands;
    uint64_t input, output;
    const struct chorale_link *links; /* by roster entry */
    struct chorale_lane_set lanes[LANES_PAIR];
    uint64_t mailboxes_offset;
    uint64_t part_bytes;
    struct direct_keys keys;
    uint32_t rank, size;
    bool is_rooted; /* so ranks may finish without hearing from each other */
    bool offers;    /* to go direct */
    uint8_t opening_lane_class;
    struct tiling tiling;
};

#ifdef __CUDACC__
/* Enters a rooted call in the call log. One thread of each block calls this. */
__device__ __forceinline__ void log_rooted_call(const call_args &call, uint64_t earlier_calls)
{
    if (blockIdx.x == 0 && call.is_rooted)
        call_log_write(&call.state.status->call_log, earlier_calls,
                       signature_numbered(call.operands.signature, earlier_calls));
}
#endif

/* The plan's extents are a second argument, whose capacity is in the kernel's name. */
struct pipeline_args {
    struct call_args call;
    const uint32_t *part_ranks;
    struct chorale_fifo fifo;
    bool continues; /* the packet kernel has done the small parts, and has counted the call */
    struct plan plan;
};

/* A step without the items and legs that it skips. Its lists have a byte for each entry. With
 * several items, leg i of each side belongs to item i. */
struct intranode_step {
    uint64_t parts;
    struct intranode_side {
        uint64_t move_ends; /* the rank at a lane's other end, or INTRANODE_BUFFER */
        uint32_t count, lane_class;
    } sides[2];                  /* from, to */
    uint32_t items, unit_shift;  /* a unit is so many bytes of one item */
    uint32_t slice_units, units; /* in a slice, and in all */
    uint32_t divisor;
    bool reduces;
};

struct intranode_args {
    struct call_args call;
    uint64_t message_bytes, origins[2];
    uint32_t slice_shift, slices;
    uint32_t direct_step;
    struct intranode_step steps[INTRANODE_STEPS]; /* any that are unused have no units */
};

/* What a rank trades with some peers over one channel. */
struct packet_phase {
    uint32_t peers; /* a bit for each */
    uint32_t first_pair;
    uint32_t bytes; /* the most for one peer */
};

/* A plan within one team, as three phases. The rank gives parts of its input to peers. In the
 * middle it hears one part from some, folds or just keeps that, and tells it to others. Last it
 * takes parts of its output from peers. */
struct packet_args {
    struct kernel_state state;
    struct operands operands;
    uint32_t size, rank;
    uint32_t half_bytes;
    uint32_t bits;   /* the low ones of all addresses and sizes, joined by `|` */
    bool sends_same; /* every peer gets what the first entry says */
    bool reduces;
    struct packet_phase scatter_send, scatter_recv, gather_send, gather_recv;
    const char *reduce_input;
    char *reduce_output; /* may be NULL */

    struct packet_copy {
        const char *from;
        char *to;
        uint32_t bytes;
    } own;

    struct packet_peer {
        char *in, *out; /* the first worker's boxes */
        const char *input;
        char *output;
        uint32_t input_bytes, output_bytes;
    } peers[CHORALE_PACKET_RANKS];

    /* For the signatures of listed parts, including those that are too large for packets. */
    uint64_t sent_bytes[CHORALE_PACKET_RANKS], received_bytes[CHORALE_PACKET_RANKS];
};

/* The packet kernel's builds. The first two are for common sums in one shot, and the third for
 * those and copies, in whole and aligned units. */
enum packet_scope { PACKETS_SUM, PACKETS_RAGGED_SUM, PACKETS_COMMON, PACKETS_ANY, PACKET_SCOPES };

#ifndef __CUDACC__
static inline enum packet_scope packet_scope_of(const struct packet_args *args)
{
    if (args->operands.op == OP_PREMUL_SUM ||
        (args->reduces && !operands_are_common_sum(&args->operands)))
        return PACKETS_ANY;
    if (args->sends_same && args->reduces && !args->gather_send.peers && !args->gather_recv.peers &&
        !args->own.bytes)
        return args->bits ? PACKETS_RAGGED_SUM : PACKETS_SUM;
    return args->bits ? PACKETS_ANY : PACKETS_COMMON;
}
#endif

#endif
