/* Keeps a communicator's launches in the order made, whatever their streams. */
#ifndef COLLECTIVES_GPU_STREAM_ORDER_H
#define COLLECTIVES_GPU_STREAM_ORDER_H

#include "collectives/exec/executor.h"
#include "lib/device/driver.h"

/* Launches that follow each other: the eager ones, or those of one capture. */
struct chain {
    CUevent event; /* follows the latest */
    bool has_begun;
    unsigned long long capture_id, stream_id;
    bool is_conditional; /* its graph is the body of such a node, and cannot hold events */
    CUgraphNode record, last_launch; /* the graph's record of the eager event follows that launch */
};

/* CUDA does not tell when a capture has ended, so the chains of the latest so many are kept. */
#define MAX_CAPTURES 1024

/* Starts zeroed. If it covers graphs, each replay is a link of the eager chain: it opens by waiting
 * for that chain's event, and records it after its last launch. */
struct stream_order {
    struct chain eager, *current;
    struct chain *captures; /* the most recently used last */
    uint32_t capture_count;
    unsigned long long max_evicted_id;
    CUevent join_event; /* joins the streams of a batch */
    bool covers_graphs, has_graphs;
};

/* The GPU must be current for all of these. */
chorale_status stream_order_open(bool covers_graphs, struct stream_order *order);
void stream_order_close(struct stream_order *order);

/* Between these two, launch on the batch's first stream. That stands in the order of all. */
chorale_status stream_order_begin(struct stream_order *order, const struct batch *batch);
chorale_status stream_order_end(struct stream_order *order, const struct batch *batch);

/* Whether the capture of one of the batch's streams has been invalidated. */
bool stream_order_capture_is_invalid(const struct batch *batch);

#endif
