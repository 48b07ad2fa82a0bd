/* A software model of an mlx5 NIC, which takes the place of libibverbs and libmlx5.
 *
 * It has reliable queue pairs with RDMA writes and reads, whose requests it takes from the queues'
 * memory after a doorbell. It reads them with rdma-core's structs, and ends the process over
 * anything that the provider's own helpers would not have written. It promises no more than the
 * hardware: a request is fetched and its source is read at any time until it completes, the bytes
 * of a write land in any order, and a write may pass earlier reads unless it is fenced.
 *
 * Each process has one port. Requests travel between processes over Unix sockets. GPU memory is
 * reached by CUDA copies, so unlike a NIC the model stops with its process. */
#ifndef TEST_NIC_MODEL_H
#define TEST_NIC_MODEL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define NIC_MODEL_PORT "mlx5_model:1"

/* For a test in the same process. NIC_MODEL_DOORBELL=gpu maps the doorbells to a real GPU, and
 * NIC_MODEL_FAILS_IN sets the second field. */
extern struct nic_model {
    atomic_bool is_paused;     /* it serves no doorbell */
    _Atomic uint64_t fails_in; /* so many requests, on average; or 0 for never */
    _Atomic uint64_t writes, reads;
    _Atomic uint64_t longest_queue; /* the most requests that one queue pair has completed */
    _Atomic uint64_t full_queues;   /* times that a doorbell left under two completions free */
    _Atomic int live_objects;
} nic_model;

#endif
