/* The copy_engine transport: the streams of GPU ranks on one node copy into each other's inboxes.
 * The flags that the streams wait on are in host memory, so that an abort can end the waits without
 * calling the driver. */
#include "lib/device/driver.h"
#include "lib/topology/figures.h"
#include "transports/cuda_ipc/export.h"
#include "transports/staged/staged.h"

static chorale_status copy_engine_probe(const struct device *device)
{
    int has_waits = 0;
    driver.cuDeviceGetAttribute(&has_waits, CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS,
                                device->handle);
    return has_waits ? driver_open_stream_waits()
                     : fail(CHORALE_ERR_UNAVAILABLE, "GPU %d has no 64-bit stream waits",
                            device->ordinal);
}

static struct link_cost engine_cost(struct path path)
{
    struct link_cost cost = cuda_ipc_transport.cost(path);
    cost.hop_us = COPY_ENGINE_HOP_US;
    return cost;
}

const struct transport copy_engine_transport = {.name = "copy_engine",
                                                .cost = engine_cost,
                                                .serves_gpu = true,
                                                .probe = copy_engine_probe,
                                                .mapped = &staged_ops,
                                                .base_transport = &cuda_ipc_transport,
                                                .drives_streams = true};
