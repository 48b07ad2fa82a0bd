/* What can be measured. Adding a collective takes one entry in the table of collectives.c. */
#ifndef PERF_SWEEP_COLLECTIVES_H
#define PERF_SWEEP_COLLECTIVES_H

#include <chorale.h>
#include <mpi.h>
#include <stdbool.h>

#include "perf/sweep/nccl_abi.h"

#define ORIGIN_REDUCED (-1) /* all ranks' parts, combined */
#define ORIGIN_NONE (-2)    /* not written on this rank */

/* One call on this rank. A buffer holds one part of `count` elements, or one for each rank. */
struct call {
    const struct collective *collective;
    void *send, *recv;
    size_t count;
    chorale_type type;
    chorale_op op;
    int root; /* or -1 */
    bool in_place;
    chorale_stream stream;
};

/* Names a part of some rank's input. */
struct origin {
    int rank, part;
};

struct collective {
    const char *name;
    bool reduces, has_root, has_in_place;
    bool send_part_per_rank, recv_part_per_rank;
    /* Where a part of this rank's output comes from. */
    struct origin (*origin)(const struct call *call, int part);
    /* Bus bandwidth over algorithm bandwidth. */
    double (*bus_factor)(int ranks);

    chorale_status (*chorale)(const struct call *call, chorale_comm *comm);
    /* NULL where the peer lacks the collective. */
    void (*mpi)(const struct call *call, MPI_Datatype type, MPI_Op op);
    nccl_status (*nccl)(const struct call *call, const struct nccl *nccl);
    const char *nccl_function; /* NULL if sends and receives are enough */
};

extern const struct collective collectives[];
extern const size_t collective_count;

#endif
