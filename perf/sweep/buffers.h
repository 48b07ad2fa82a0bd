/* A pair of buffers, and where in them a call's data lies. */
#ifndef PERF_SWEEP_BUFFERS_H
#define PERF_SWEEP_BUFFERS_H

#include "perf/sweep/collectives.h"

struct buffers {
    char *send, *recv;
    size_t bytes; /* of each */
};

/* The count of the largest call whose message fits in `bytes`. */
size_t call_fit_count(const struct call *call, size_t bytes);

int call_send_parts(const struct call *call);
int call_recv_parts(const struct call *call);
size_t call_part_bytes(const struct call *call);

/* The size of the message, which is the larger of the input and the output. */
size_t call_bytes(const struct call *call);

/* Points the call at the message that starts `offset` bytes into the buffers. */
void call_place(struct call *call, const struct buffers *buffers, size_t offset);

#endif
