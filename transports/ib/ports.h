/* Which RDMA ports a rank uses, and under which address. */
#ifndef TRANSPORTS_IB_PORTS_H
#define TRANSPORTS_IB_PORTS_H

#include <stdatomic.h>

#include "lib/device/device.h"
#include "lib/settings.h"
#include "transports/ib/verbs.h"

#define MAX_RAILS 4
#define PORT_NAME_BYTES (IBV_SYSFS_NAME_MAX + 8)

/* What a process has learnt of a port. It outlasts a network, because splits and channels open the
 * port again with no self-test. */
struct port_history {
    _Atomic uint64_t name_hash;
    atomic_bool is_cut_off; /* in the latest self-test it reached no peer, and another port did */
    atomic_bool has_port_warning; /* that it has failed */
    atomic_bool has_path_warning; /* that it does not reach a peer, given by either end */
};

struct port {
    struct ibv_device *nic;
    struct ibv_context *context;
    struct port_history *history;
    struct ibv_gid_entry gid;
    struct ibv_port_attr attributes;
    unsigned distance; /* from the rank's device */
    uint32_t index;    /* among all allowed ports, up or down, in the order of their names */
    uint32_t position; /* among the equally good ports, whether they are up or down */
    uint32_t max_completions;
    uint8_t max_reads; /* in flight on a queue pair, in either role */
    uint16_t partition_index;
    uint8_t number;
    bool is_ethernet, is_down;
    char name[PORT_NAME_BYTES]; /* "mlx5_0:1" */
};

/* Fails with the reason unless some port is active. */
chorale_status ports_probe(void);

/* Opens the ports for a set of rails, each with a context of its own. `port_bits` has a bit for
 * each index that is wanted, or is 0 for the best ports. The first *count must be closed, even on
 * failure. */
chorale_status ports_open(const struct settings *settings, const struct device *device,
                          uint64_t port_bits, struct port ports[MAX_RAILS], uint32_t *count);
void port_close(struct port *port);

/* ---- The choices themselves, which need no hardware ---- */

/* Sets the ports' positions, moves the best of those that are up to the front, and returns how many
 * of them to use. `node_rank` spreads ranks over equally good ports. */
uint32_t ports_choose(struct port *ports, uint32_t count, uint32_t max_count, uint32_t node_rank);

/* The same, for the ports whose indices have a bit. */
uint32_t ports_choose_listed(struct port *ports, uint32_t count, uint64_t port_bits);

/* Ranks a GID: higher is better, and 0 is unusable. */
unsigned gid_score(const struct ibv_gid_entry *entry);

#endif
