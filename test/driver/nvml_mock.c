/* A mock of libnvidia-ml.so.1 for the mock driver's GPUs. MOCK_NVML chooses their links:
 * `nvswitch`, `fabric`, `bridges` or `pcie`. Without it, NVML does not start. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/topology/nvml_abi.h"
#include "test/driver/mock.h"

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9 };

static struct nvml_device {
    unsigned bus;
} devices[MOCK_GPUS];

static bool is(const char *machine)
{
    const char *chosen = getenv("MOCK_NVML");
    return chosen && strcmp(chosen, machine) == 0;
}

int nvmlInitWithFlags(unsigned flags)
{
    return getenv("MOCK_NVML") ? 0 : DRIVER_NOT_LOADED;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvml_device *device)
{
    for (unsigned gpu = 0; gpu < MOCK_GPUS; gpu++) {
        char own[16];
        snprintf(own, sizeof own, "0000:%02x:00.0", MOCK_FIRST_BUS + gpu);
        if (strcmp(id, own) != 0)
            continue;
        devices[gpu].bus = MOCK_FIRST_BUS + gpu;
        *device = &devices[gpu];
        return 0;
    }
    return NOT_FOUND;
}

int nvmlDeviceGetMaxPcieLinkGeneration(nvml_device device, unsigned *generation)
{
    *generation = is("pcie") || is("bridges") ? 4 : 5;
    return 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(nvml_device device, unsigned *width)
{
    *width = 16;
    return 0;
}

/* A card with a bridge has some links that lead nowhere. */
int nvmlDeviceGetNvLinkState(nvml_device device, unsigned link, int *is_active)
{
    *is_active = !is("bridges") || link < 12;
    return is("pcie") ? NOT_SUPPORTED : link < 18 ? 0 : INVALID_ARGUMENT;
}

int nvmlDeviceGetNvLinkVersion(nvml_device device, unsigned link, unsigned *version)
{
    *version = is("fabric") ? NVML_VERSION_5_0 : NVML_VERSION_5_0 - 1;
    return 0;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(nvml_device device, unsigned link, int *type)
{
    if (is("fabric"))
        return NOT_SUPPORTED;
    *type = is("bridges") ? NVML_REMOTE_GPU : NVML_REMOTE_SWITCH;
    return 0;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(nvml_device device, unsigned link,
                                        struct nvml_pci_info *info)
{
    *info = (struct nvml_pci_info){.bus = is("bridges") ? device->bus ^ 1 : 5 + link % 4};
    return is("fabric") ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetGpuFabricInfo(nvml_device device, struct nvml_fabric_info *info)
{
    *info = (struct nvml_fabric_info){{is("fabric")}, .clique = 3, .state = NVML_FABRIC_COMPLETED};
    return is("fabric") || is("nvswitch") ? 0 : NOT_SUPPORTED;
}
