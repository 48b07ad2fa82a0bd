/* As much of NVML's ABI as Chorale uses. Its header comes with few installations of the toolkit.
 * Every function returns 0 on success. */
#ifndef LIB_TOPOLOGY_NVML_ABI_H
#define LIB_TOPOLOGY_NVML_ABI_H

#define NVML_INIT_NO_ATTACH 2
#define NVML_MAX_LINKS 36
#define NVML_VERSION_5_0 7
#define NVML_REMOTE_GPU 0
#define NVML_REMOTE_SWITCH 2
#define NVML_FABRIC_COMPLETED 3

typedef struct nvml_device *nvml_device;

struct nvml_pci_info {
    char legacy_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
};

struct nvml_fabric_info {
    unsigned char cluster[16];
    int status;
    unsigned clique;
    unsigned char state;
};

int nvmlInitWithFlags(unsigned flags);
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvml_device *device);
int nvmlDeviceGetMaxPcieLinkGeneration(nvml_device device, unsigned *generation);
int nvmlDeviceGetCurrPcieLinkWidth(nvml_device device, unsigned *width);
int nvmlDeviceGetNvLinkState(nvml_device device, unsigned link, int *is_active);
int nvmlDeviceGetNvLinkVersion(nvml_device device, unsigned link, unsigned *version);
int nvmlDeviceGetNvLinkRemoteDeviceType(nvml_device device, unsigned link, int *type);
int nvmlDeviceGetNvLinkRemotePciInfo_v2(nvml_device device, unsigned link,
                                        struct nvml_pci_info *info);
int nvmlDeviceGetGpuFabricInfo(nvml_device device, struct nvml_fabric_info *info);

#endif
