/* How many work requests the proxy posts on `ib`; see transports/ib/conn.h and loopback.h.
 * GPUDirect RDMA works, unless CHORALE_IB_GPU_DIRECT is off. */
#ifndef PERF_SIMULATION_WORK_REQUESTS_H
#define PERF_SIMULATION_WORK_REQUESTS_H

#include "perf/simulation/cluster.h"
#include "transports/core/net_conn.h"

/* For all the frames of a connection that are due. */
uint32_t work_requests_to_send(const struct cluster *cluster, const struct net_conn *conn);

/* For one frame that has arrived. */
uint32_t work_requests_to_receive(const struct cluster *cluster, const struct net_conn *conn);

#endif
