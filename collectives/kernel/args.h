/* The kernels' arguments. They travel by value, so a graph owns all that its calls need. */
#ifndef COLLECTIVES_KERNEL_ARGS_H
#define COLLECTIVES_KERNEL_ARGS_H

#include <chorale/device/packet.h>

#include "collectives/exec/transfers.h"
#include "collectives/kernel/watch.h"
#include "collectives/plan/moves.h"

#define PIPELINE_THREADS 640
#define TRANSFER_THREADS 512
#define PACKET_DATA_THREADS 512 /* at most; one more warp minds the signatures */
#define PACKET_UNIT_BYTES 8

#ifndef __CUDACC__
_Static_assert(32 * PACKET_UNIT_BYTES == CHORALE_PACKET_ROW_BYTES, "a warp sends one row");
#endif

struct operands {
    const char *input; /* moved back to where the message would start */
    char *output;
    struct chorale_signature signature;
    uint16_t type, op;
    uint32_t divisor; /* for steps that divide; 0 unless this is an average */
};

struct pipeline_args {
    struct kernel_home home;
    struct operands operands;
    const struct chorale_link *links; /* by roster entry */
    struct chorale_lane_set channels[CHANNEL_PAIR];
    struct chorale_fifo fifo;
    struct tiling tiling;
    struct plan plan;
};

/* A plan whose every team is the whole communicator, as up to three phases. A thread takes its
 * units through all of them, so a call in place needs no barrier. */
struct packet_phases {
    /* Peer p gets the input at scatter_offset + p * scatter_stride. */
    uint32_t scatter_offset, scatter_stride;
    /* What the peers scattered is folded, with the input at fold_offset, into the output there. */
    uint32_t fold_offset;
    bool keeps_own; /* the scattered input also goes to the output */
    bool folds;
    bool shares;  /* the result of the fold goes to all peers */
    bool gathers; /* the last thing that peer p sent goes to part p of the output */
};

struct packet_args {
    struct kernel_home home;
    struct operands operands;
    struct packet_phases phases;
    uint32_t size;
    uint32_t peers;    /* a bit for each */
    uint32_t units;    /* in a tile, rounded up to whole warps */
    uint32_t is_plain; /* the buffers and their parts consist of aligned units */
    uint32_t message_bytes, part_bytes, tile_bytes, half_bytes;
    struct {
        char *in, *out; /* the first worker's */
    } boxes[CHORALE_PACKET_RANKS];
};

/* The list is a second argument, whose capacity is in the kernel's name. */
struct transfer_args {
    struct kernel_home home;
    const struct chorale_link *links;
    struct chorale_lane_set lanes;
    struct chorale_fifo fifo;
    uint32_t count, send_count;
};

#endif
