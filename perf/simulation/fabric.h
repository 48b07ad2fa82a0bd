/* The simulated links, and the way of a notice across them.
 *
 * A notice on NVLink takes a hop. One on the network is a frame of the library's net_conn, which
 * decides when credits go. It waits for the sender's proxy, then for earlier frames on its queue
 * pair, flows through both NICs, takes a hop, and waits for the receiver's proxy. */
#ifndef PERF_SIMULATION_FABRIC_H
#define PERF_SIMULATION_FABRIC_H

#include "perf/simulation/model.h"

/* Makes the ports and links that the ranks' plans use. Returns false if a link has no other end,
 * because the ranks that are left out do not act like the simulated ones. */
bool fabric_build(struct model *model);

void fabric_send(struct model_notice notice);

#endif
