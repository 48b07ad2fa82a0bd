#include "lib/topology/nvml.h"

#include <stdio.h>
#include <string.h>

#include "lib/dynlib.h"
#include "lib/topology/nvml_abi.h"

#define NVML_FUNCTIONS(X) \
    X(nvmlInitWithFlags) \
    X(nvmlDeviceGetHandleByPciBusId_v2) \
    X(nvmlDeviceGetMaxPcieLinkGeneration) \
    X(nvmlDeviceGetCurrPcieLinkWidth) \
    X(nvmlDeviceGetNvLinkState) \
    X(nvmlDeviceGetNvLinkVersion) \
    X(nvmlDeviceGetNvLinkRemoteDeviceType) \
    X(nvmlDeviceGetNvLinkRemotePciInfo_v2) \
    X(nvmlDeviceGetGpuFabricInfo)

static struct {
    NVML_FUNCTIONS(DYNLIB_FIELD)
} nvml;

/* Attaching to every GPU of a large machine takes seconds, and a rank needs only its own. */
static chorale_status start(void)
{
    int result = nvml.nvmlInitWithFlags(NVML_INIT_NO_ATTACH);
    return result ? fail(CHORALE_ERR_UNAVAILABLE, "starting NVML: error %d", result) : CHORALE_OK;
}

#define SYMBOL(name) DYNLIB_SYMBOL(nvml, name)
static const struct dynlib_symbol symbols[] = {NVML_FUNCTIONS(SYMBOL)};
static struct dynlib library =
    DYNLIB("libnvidia-ml.so.1", "NVML library", symbols, CHORALE_ERR_UNAVAILABLE, start);

/* An idle GPU lowers its link's generation, but not its width. Sixteen lanes of generation 3 carry
 * 16 GB/s. */
static void describe_pcie(nvml_device device, struct place *place)
{
    unsigned generation, width;
    if (!nvml.nvmlDeviceGetMaxPcieLinkGeneration(device, &generation) &&
        !nvml.nvmlDeviceGetCurrPcieLinkWidth(device, &width) && generation < 10)
        place->pcie_gb_s = (uint16_t)divide_up(width << generation, 8);
}

static void add_wire(struct place *place, pci_bus peer, uint16_t gb_s)
{
    size_t i = 0;
    while (i < MAX_NVLINK_PEERS && place->nvlink_peers[i] && place->nvlink_peers[i] != peer)
        i++;
    if (i == MAX_NVLINK_PEERS)
        return;
    place->nvlink_peers[i] = peer;
    place->nvlink_gb_s[i] += gb_s;
}

/* A switch that a guest cannot see, or that lies in another tray, has no PCI address. */
static void describe_nvlink(nvml_device device, unsigned link, struct place *place)
{
    int is_active = 0, type = -1;
    unsigned version = 0;
    struct nvml_pci_info remote;
    if (nvml.nvmlDeviceGetNvLinkState(device, link, &is_active) || !is_active)
        return;
    nvml.nvmlDeviceGetNvLinkVersion(device, link, &version);
    nvml.nvmlDeviceGetNvLinkRemoteDeviceType(device, link, &type);
    uint16_t gb_s = version >= NVML_VERSION_5_0 ? 50 : 25;
    if (type == NVML_REMOTE_SWITCH ||
        nvml.nvmlDeviceGetNvLinkRemotePciInfo_v2(device, link, &remote))
        place->nvswitch_gb_s += gb_s;
    else if (type == NVML_REMOTE_GPU)
        add_wire(place, pci_bus_of(remote.domain, remote.bus), gb_s);
}

/* A machine with switches of its own reports a cluster of zeros. */
static void describe_fabric(nvml_device device, struct place *place)
{
    static const unsigned char none[sizeof(struct nvml_fabric_info){0}.cluster];
    struct nvml_fabric_info info = {0};
    if (!nvml.nvmlDeviceGetGpuFabricInfo(device, &info) && info.state == NVML_FABRIC_COMPLETED &&
        !info.status && memcmp(info.cluster, none, sizeof none) != 0)
        place->fabric = hash_bytes(hash_bytes(HASH_START, info.cluster, sizeof info.cluster),
                                   &info.clique, sizeof info.clique);
}

void nvml_describe(struct place *place)
{
    char id[32];
    nvml_device device;
    snprintf(id, sizeof id, "%s:00.0", pci_bus_name(place->bus).text);
    if (dynlib_open(&library) != CHORALE_OK || nvml.nvmlDeviceGetHandleByPciBusId_v2(id, &device))
        return;
    describe_pcie(device, place);
    for (unsigned link = 0; link < NVML_MAX_LINKS; link++)
        describe_nvlink(device, link, place);
    describe_fabric(device, place);
}
