/* Where a GPU or a NIC sits in its machine, and the path between two of them. */
#ifndef LIB_TOPOLOGY_PLACE_H
#define LIB_TOPOLOGY_PLACE_H

#include <stdbool.h>
#include <stdint.h>

#define MAX_SWITCHES 3
#define MAX_NVLINK_PEERS 7

/* A PCI domain and bus, as 1 + (domain << 8 | bus). It names a device or a bridge, and 0 names
 * none.
 */
typedef uint32_t pci_bus;

/* Ranks exchange it as plain bytes. Whatever is not known is 0. */
struct place {
    uint64_t node;   /* the label of the rank's node */
    uint64_t fabric; /* a label that GPUs share if NVLink joins them, on any host */
    pci_bus bus, host_bridge;
    pci_bus switches[MAX_SWITCHES];         /* PCIe switches above it, the nearest first */
    pci_bus nvlink_peers[MAX_NVLINK_PEERS]; /* GPUs that it is wired to */
    uint16_t nvlink_gb_s[MAX_NVLINK_PEERS]; /* rates are nominal, and for one direction */
    uint16_t nvswitch_gb_s, pcie_gb_s;
    uint8_t socket, numa_node; /* one more than their numbers */
    uint8_t padding[4];
};

/* From the nearest to the furthest. */
enum path_kind {
    PATH_SAME_DEVICE,
    PATH_UNKNOWN,
    PATH_NVSWITCH,
    PATH_NVLINK,
    PATH_PCIE_SWITCH,
    PATH_HOST_BRIDGE,
    PATH_SAME_SOCKET,
    PATH_SOCKETS,
    PATH_NETWORK,
    PATH_KINDS
};

struct path {
    enum path_kind kind;
    uint32_t gb_s;      /* nominal, or 0 if it is not known */
    uint32_t pcie_gb_s; /* of the slower end's slot, whatever the kind */
};

struct path path_between(const struct place *a, const struct place *b);

/* The same without NVLink. For PATH_PCIE_SWITCH, *switches is how many lie on the way up from `a`.
 */
enum path_kind path_by_pcie(const struct place *a, const struct place *b, uint32_t *switches);

/* As `nvidia-smi topo` has them, such as "PHB", and in words. */
const char *path_code(enum path_kind kind);
const char *path_name(enum path_kind kind);

/* Takes "0000:3b:00.0", or just "0000:3b". Returns 0 for anything else. */
pci_bus pci_bus_parse(const char *text);

struct pci_bus_name {
    char text[12];
};
struct pci_bus_name pci_bus_name(pci_bus bus);

static inline pci_bus pci_bus_of(uint32_t domain, uint32_t bus)
{
    return 1 + (domain << 8 | bus);
}

#endif
