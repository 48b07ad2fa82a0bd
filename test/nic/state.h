/* The state of the model of model.h. */
#ifndef TEST_NIC_STATE_H
#define TEST_NIC_STATE_H

#include <err.h>
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "test/nic/model.h"

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (warnx("NIC model: %s is false", #condition), abort()))

#define MAX_MESSAGE_BYTES (1u << 30)

struct domain {
    struct ibv_pd pd;
    struct ibv_pd *base;                       /* itself, unless it is a parent domain */
    struct ibv_parent_domain_init_attr parent; /* zeroed, unless it is one */
    atomic_int users;
};

struct region {
    struct ibv_mr mr;
    int access;
    struct gpu_copier *copier; /* NULL if the host can reach the memory */
    LIST_ENTRY(region) link;
};

struct completion_queue {
    union {
        struct ibv_cq cq;
        struct ibv_cq_ex cq_ex;
    };
    struct domain *domain;
    struct mlx5_cqe64 *entries; /* NULL if no request may complete in it */
    uint32_t length, produced;
    atomic_int users;
};

/* A work request, as it was when it was fetched. */
struct request {
    struct mlx5_wqe_ctrl_seg control;
    struct mlx5_wqe_raddr_seg remote;
    union {
        struct mlx5_wqe_data_seg local;
        struct {
            struct mlx5_wqe_inl_data_seg header;
            char bytes[12];
        } inlined;
    };
};

struct queue_pair {
    struct ibv_qp qp;
    char *entries;
    uint32_t length, max_inline_bytes;
    __be32 *record;
    _Atomic uint64_t *doorbell;
    int access;
    pid_t peer_pid;
    uint32_t peer_number;

    uint64_t rung, fetched, completed; /* counts of requests */
    struct fetched {
        struct request request;
        uint8_t syndrome;
    } * in_flight;                /* `length` of them */
    bool has_failed, is_flushing; /* a request has failed; its completion has been written */
    LIST_ENTRY(queue_pair) link;
};

/* The engine holds the first lock while it serves a queue pair, and any access to memory holds the
 * second. Changing a queue pair takes both, in that order. */
void engine_lock(void);
void engine_unlock(void);
extern pthread_mutex_t memory_lock;
extern LIST_HEAD(queue_pairs, queue_pair) queue_pairs;

/* The threads run while a device is open. */
void engine_start(void);
void engine_stop(void);
void wire_start(void);
void wire_stop(void);

/* ---- objects.c ---- */

void *object_create(size_t bytes);
int object_destroy(void *object);
void objects_add_verbs(struct verbs_context *context);

/* ---- memory.c ---- */

void memory_add_region(struct region *region);
void memory_remove_region(struct region *region);
void memory_map_to_gpu(void *page, size_t bytes);

/* A range that a key is to reach. */
struct range {
    uint64_t address;
    uint32_t bytes, key;
};

/* Copies to or from `buffer`, and returns whether the key allows it. Needs `memory_lock`. */
bool memory_access(const struct ibv_qp *qp, struct range range, int access, char *buffer);

/* ---- wire.c ---- */

pid_t wire_address(void);

/* Performs a write or a read at the queue pair's peer, and returns the syndrome or 0. */
uint8_t wire_transfer(const struct queue_pair *pair, struct range range, bool writes, char *buffer);

#endif
