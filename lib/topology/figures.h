/* The speeds that the cost model and the cluster simulation work with. Rates are in GB/s for one
 * direction, and times in µs. `chorale-perf verify` compares them with a machine's. */
#ifndef LIB_TOPOLOGY_FIGURES_H
#define LIB_TOPOLOGY_FIGURES_H

/* ---- Links. A share is of the nominal rate. ---- */

#define NVLINK_NOMINAL_GB_S 450    /* where NVML cannot say */
#define NVLINK_SHARE (370.0 / 450) /* published */
#define NVLINK_HOP_US 2.0          /* from a store to the peer's seeing it; assumed */

#define MULTICAST_SUM_SHARE \
    (480.0 / 370 * 1.125 / 1.75) /* of that rate; from a published allreduce */
#define MULTICAST_HOP_US 0.3     /* added to a hop; assumed */

#define PCIE_NOMINAL_GB_S 64
#define PCIE_SHARE 0.8          /* assumed */
#define PCIE_SOCKETS_SHARE 0.25 /* of stores to a GPU of another socket; assumed */
#define PCIE_HOP_US 2.0         /* assumed */

#define HOST_MEMORY_SHARE 0.5      /* of a GPU that both writes and reads it; measured */
#define HOST_MEMORY_BLOCK_GB_S 6.5 /* copied through it by one block; measured */
#define HOST_MEMORY_HOP_US 1.5     /* measured */
#define HOST_MEMORY_POLL_US 2.2    /* for each row of packets that a block polls there; measured */

#define COPY_ENGINE_HOP_US 110 /* measured without MPS */

#define RDMA_GB_S 47.8  /* a raw put at 400 Gb/s; published */
#define RDMA_HOP_US 5.0 /* from kernel to kernel, through the proxies; assumed */
#define SOCKET_GB_S 1.8 /* measured over loopback, as is the next */
#define SOCKET_HOP_US 16.0

/* ---- A GPU, measured on an H100. "Shared" is added for each rank on the GPU. ---- */

#define GPU_MEMORY_GB_S 1850.0 /* copied; the L2 cache serves the slots */

#define LANE_BLOCK_GB_S 39.0 /* copied by one block */
#define LANE_START_US 5.2
#define LANE_HOP_US 0.8
#define LANE_SHARED_HOP_US 0.36

#define PACKET_BLOCK_GB_S 28.0 /* of payload that one block sends or receives */
#define PACKET_STEP_GB_S 8.5   /* at which it passes through a step's part */
#define PACKET_START_US 1.15
#define PACKET_HOP_US 0.2
#define PACKET_PEER_US 0.18 /* added for each peer of a hop */
#define PACKET_SHARED_HOP_US 0.09

/* ---- A CPU rank, measured on a Xeon ---- */

#define CORE_GB_S 11.0
#define CORE_UNCACHED_GB_S 7.0
#define CORE_CACHED_BYTES (4 << 20) /* the largest message that moves at the first rate */
#define CORE_HOP_US 0.5
#define CORE_PEER_US 0.33 /* added for each peer of a hop */

#define RING_START_US 0.3
#define RING_HOP_US 0.38
#define RING_PEER_US 0.045
#define RING_GB_S 6.5 /* written into the ring, or read from a peer's */

#endif
