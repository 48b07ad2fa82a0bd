/* The kernels' arguments. They travel by value, so a graph owns all that its calls need. */
#ifndef COLLECTIVES_KERNEL_ARGS_H
#define COLLECTIVES_KERNEL_ARGS_H

#include <chorale/device/packet.h>

#include "collectives/exec/direct.h"
#include "collectives/exec/transfers.h"
#include "collectives/kernel/watch.h"

#define PIPELINE_THREADS 640
#define TRANSFER_THREADS 512
#define PACKET_THREADS 512 /* at most */
#define PACKET_UNIT_BYTES 8
#define FEW_EXTENTS 32
#define MOST_EXTENTS (2 * CHORALE_MAX_GPU_RANKS_V)

#ifndef __CUDACC__
_Static_assert(32 * PACKET_UNIT_BYTES == CHORALE_PACKET_ROW_BYTES, "a warp sends one row");
#endif

struct operands {
    struct chorale_signature signature;
    uint8_t type, op; /* a bitwise operator always gets CHORALE_UINT32 */
    uint8_t element_bytes;
    uint32_t divisor; /* for steps that divide; 0 unless this is an average */
    struct scale scale;
};

/* The plan's extents are a second argument, whose capacity is in the kernel's name. */
struct pipeline_args {
    struct kernel_home home;
    struct operands operands;
    uint64_t input, output;
    const struct chorale_link *links; /* by roster entry */
    const uint32_t *seats;
    struct chorale_lane_set channels[CHANNEL_PAIR];
    struct chorale_fifo fifo;
    uint64_t mailboxes_offset;
    struct direct_keys keys;
    uint32_t rank, size;
    bool is_rooted; /* so ranks may finish without hearing from each other */
    bool offers;    /* to go direct */
    bool continues; /* the packet kernel has done the small parts, and has counted the call */
    struct tiling tiling;
    struct plan plan;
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
    struct kernel_home home;
    struct operands operands;
    uint32_t size, rank;
    uint32_t half_bytes;
    bool is_plain;   /* all the ranges consist of aligned units */
    bool gives_same; /* every peer gets what the first entry says */
    bool folds;
    struct packet_phase give, hear, tell, take;
    const char *fold_input;
    char *middle_output; /* may be NULL */

    struct packet_copy {
        const char *from;
        char *to;
        uint32_t bytes;
    } own;

    struct packet_peer {
        char *in, *out; /* the first worker's boxes */
        const char *give;
        char *take;
        uint32_t give_bytes, take_bytes;
    } peers[CHORALE_PACKET_RANKS];

    /* For the signatures of listed parts, including those that are too large for packets. */
    uint64_t sent_bytes[CHORALE_PACKET_RANKS], received_bytes[CHORALE_PACKET_RANKS];
};

#ifndef __CUDACC__
static inline bool type_is_common(uint32_t type)
{
    return type == CHORALE_FLOAT32 || type == CHORALE_BFLOAT16 || type == CHORALE_FLOAT16;
}

/* Whether it is a plain sum or average in one shot, which has a kernel of its own. */
static inline bool packet_args_are_sum(const struct packet_args *args)
{
    return args->is_plain && args->gives_same && args->folds && !args->tell.peers &&
           !args->take.peers && !args->own.bytes && type_is_common(args->operands.type) &&
           (args->operands.op == CHORALE_SUM || args->operands.op == CHORALE_AVG);
}
#endif

/* The list is a second argument, whose capacity is in the kernel's name. */
struct transfer_args {
    struct kernel_home home;
    const struct chorale_link *links;
    struct chorale_lane_set lanes;
    struct chorale_fifo fifo;
    uint32_t count, send_count;
};

#endif
