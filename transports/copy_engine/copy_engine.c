/* GPU ranks on one node whose streams copy into each other's inboxes. What the streams wait on lies
 * in host memory, so that an abort can end the waits without a call to the driver. */
#include "lib/device/driver.h"
#include "transports/cuda_ipc/export.h"
#include "transports/staged/staged.h"

static chorale_status engines_probe(const struct device *device)
{
    int has_waits = 0;
    driver.cuDeviceGetAttribute(&has_waits, CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS,
                                device->handle);
    return has_waits ? driver_open_stream_waits()
                     : fail(CHORALE_ERR_UNAVAILABLE, "GPU %d has no 64-bit stream waits",
                            device->ordinal);
}

const struct transport copy_engine_transport = {.name = "copy_engine",
                                                .serves_gpu = true,
                                                .probe = engines_probe,
                                                .mapped = &staged_ops,
                                                .base_transport = &cuda_ipc_transport,
                                                .drives_streams = true};
