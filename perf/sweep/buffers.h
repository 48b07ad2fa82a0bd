/* A rank's pair of buffers, and where in them a call's data lies. */
#ifndef PERF_SWEEP_BUFFERS_H
#define PERF_SWEEP_BUFFERS_H

#include "perf/sweep/collectives.h"

struct buffers {
    char *send, *recv;
    size_t bytes;             /* of each */
    size_t *counts, *offsets; /* storage for the arrays of struct call */
};

struct part {
    char *address;
    size_t count;
};

/* Collective. Takes two allocations of `bytes`, and refuses the run if either has failed. */
void buffers_open(char *send, char *recv, size_t bytes, struct buffers *buffers);
void buffers_close(struct buffers *buffers, void (*release)(void *memory));

/* The count of the largest call whose message fits in `bytes`. */
size_t call_fit_count(const struct call *call, size_t bytes);

/* The size of the message, which is the larger of the input and the output. */
size_t call_bytes(const struct call *call);

/* Binds the call to a local rank: its number, its stream and the start of its buffers. */
void call_bind(struct call *call, int local, const struct buffers *buffers);

/* These need call_bind() first. */
int call_send_parts(const struct call *call);
int call_recv_parts(const struct call *call);
struct part call_send_part(const struct call *call, int part);
struct part call_recv_part(const struct call *call, int part);
size_t call_send_bytes(const struct call *call);
size_t call_recv_bytes(const struct call *call);

#endif
