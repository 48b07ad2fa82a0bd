/* The port that a rank's kernels drive, with its doorbell and the memory of its queues. The
 * functions make CUDA calls, and are for one thread at a time. */
#ifndef TRANSPORTS_IBGDA_NIC_H
#define TRANSPORTS_IBGDA_NIC_H

#include "transports/ib/conn.h"
#include "transports/ibgda/mlx5.h"

struct nic {
    struct rail_set set; /* of one rail */

    /* Queue pairs of `queue_rail` share the doorbell of a thread domain, and get their memory from
     * `host_memory`. It is the rail, with a parent domain in place of its protection domain. */
    struct ibv_td *thread_domain;
    struct rail queue_rail;
    struct box_pool host_memory, gpu_memory;

    char *doorbell_page;        /* NULL until the first queue pair shows it */
    char *doorbell_page_on_gpu; /* NULL if the driver will not map it */
    bool has_registered_doorbell;
};

/* The NIC must be at the start of the context's state. It must be closed even on failure. */
chorale_status nic_open(struct net_context *ctx, struct nic *nic);

/* The queue pairs and registrations must be gone. It frees the context's state, perhaps later. */
void nic_close(struct nic *nic);

/* Zeroed memory that lasts until the NIC is closed. */
chorale_status nic_allocate(struct nic *nic, enum memory_kind kind, size_t bytes,
                            struct box_memory *out);

/* The GPU's address of a doorbell, or NULL. */
uint64_t *nic_map_doorbell(struct nic *nic, char *doorbell);

#endif
