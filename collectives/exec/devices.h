/* What the ranks know of each other's devices. */
#ifndef COLLECTIVES_EXEC_DEVICES_H
#define COLLECTIVES_EXEC_DEVICES_H

#include "bootstrap/job/job.h"
#include "lib/device/device.h"

struct device_summary {
    unsigned char uuid[16];
    uint64_t process; /* see host_process_token() */
    uint16_t multiprocessors;
    uint8_t may_use_mps, has_topology_file;
    int32_t ordinal;
};

/* Rounds of start-up. They fill in a summary for each rank and the places of the job's topology,
 * and fail if the ranks cannot form a job. */
chorale_status devices_gather(struct job *job, const struct device *device,
                              struct device_summary *devices);

/* The same for a split, whose ranks were `parent_ranks` in the parent. */
chorale_status devices_inherit(struct job *job, const struct job *parent,
                               const struct device_summary *parent_devices,
                               const uint32_t *parent_ranks, struct device_summary *devices);

bool devices_are_one_gpu(const struct device_summary *a, const struct device_summary *b);

#endif
