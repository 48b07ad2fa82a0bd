/* The costs of a job's links, as the transports state them. All ranks derive the same. */
#ifndef COLLECTIVES_EXEC_LINK_COSTS_H
#define COLLECTIVES_EXEC_LINK_COSTS_H

#include "lib/topology/pcie_groups.h"
#include "transports/core/transport.h"

/* A lane's hop is a fence, which takes a round trip, and then a flag. */
#define CROSSINGS_PER_PIECE 3

struct link_costs {
    const struct topology *topology;
    const struct transport *by_path[PATH_KINDS]; /* an entry is NULL if no pair needs one */
    struct link_cost worst;                      /* in each respect, of the pairs within a domain */
    struct link_cost network;
    struct pcie_groups groups;
};

/* Before the links are made, each pair is taken to get the transport that it would try first. */
void link_costs_expect(const struct job *job, const struct device *device,
                       const struct transport *const *allowed, struct link_costs *costs);

/* `by_path` is as in struct links. */
void link_costs_derive(const struct topology *topology, const struct transport *const *by_path,
                       struct link_costs *costs);

struct link_cost link_costs_between(const struct link_costs *costs, uint32_t a, uint32_t b);

/* The most bytes for which packets beat lanes wherever they fit, or UINT64_MAX. */
uint64_t link_packet_limit_bytes(const struct link_cost *link);

/* The rate at which one block copies to and from the link's slots. */
double link_block_gb_s(const struct link_cost *link);

/* How many blocks keep a link full, with room to spare. */
uint32_t link_blocks_to_fill(const struct link_cost *link);

/* The bytes that a link carries while a piece is fenced and announced. */
uint64_t link_fence_bytes(const struct link_cost *link);

/* The bytes that a sender must have under way to keep a link full. */
uint64_t link_window_bytes(const struct link_cost *link);

#endif
