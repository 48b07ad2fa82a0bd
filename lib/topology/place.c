#include "lib/topology/place.h"

#include <stdio.h>

#include "lib/base.h"

enum path_kind path_by_pcie(const struct place *a, const struct place *b, uint32_t *switches)
{
    for (*switches = 1; *switches <= MAX_SWITCHES && a->switches[*switches - 1]; ++*switches)
        for (size_t i = 0; i < MAX_SWITCHES; i++)
            if (b->switches[i] == a->switches[*switches - 1])
                return PATH_PCIE_SWITCH;
    if (a->socket && b->socket && a->socket != b->socket)
        return PATH_SOCKETS;
    return a->host_bridge == b->host_bridge ? PATH_HOST_BRIDGE : PATH_SAME_SOCKET;
}

static uint32_t nvlink_gb_s(const struct place *from, const struct place *to)
{
    for (size_t i = 0; i < MAX_NVLINK_PEERS; i++)
        if (from->nvlink_peers[i] == to->bus)
            return from->nvlink_gb_s[i];
    return 0;
}

/* Both ends must know of a link, so that the path is the same either way. */
struct path path_between(const struct place *a, const struct place *b)
{
    uint32_t pcie = (uint32_t)min_u64(a->pcie_gb_s, b->pcie_gb_s);
    uint32_t by_switch = (uint32_t)min_u64(a->nvswitch_gb_s, b->nvswitch_gb_s);
    uint32_t wired = (uint32_t)min_u64(nvlink_gb_s(a, b), nvlink_gb_s(b, a));
    if (a->node != b->node)
        return a->fabric && a->fabric == b->fabric ? (struct path){PATH_NVSWITCH, by_switch, pcie}
                                                   : (struct path){PATH_NETWORK, 0, pcie};
    if (a->bus == b->bus)
        return (struct path){PATH_SAME_DEVICE, 0, pcie};
    if (by_switch || wired)
        return (struct path){by_switch ? PATH_NVSWITCH : PATH_NVLINK, by_switch ? by_switch : wired,
                             pcie};
    return (struct path){pcie ? path_by_pcie(a, b, &(uint32_t){0}) : PATH_UNKNOWN, pcie, pcie};
}

static const struct {
    const char *code, *name;
} names[PATH_KINDS] = {
    [PATH_SAME_DEVICE] = {"X", "the same GPU"},
    [PATH_UNKNOWN] = {"?", "an unknown path, which is taken for NVLink"},
    [PATH_NVSWITCH] = {"NVS", "an NVLink switch"},
    [PATH_NVLINK] = {"NV", "NVLink"},
    [PATH_PCIE_SWITCH] = {"PIX", "PCIe switches"},
    [PATH_HOST_BRIDGE] = {"PHB", "a PCIe host bridge"},
    [PATH_SAME_SOCKET] = {"NODE", "two host bridges of one socket"},
    [PATH_SOCKETS] = {"SYS", "the link between sockets"},
    [PATH_NETWORK] = {"NET", "the network"},
};

const char *path_code(enum path_kind kind)
{
    return names[kind].code;
}

const char *path_name(enum path_kind kind)
{
    return names[kind].name;
}

pci_bus pci_bus_parse(const char *text)
{
    unsigned domain, bus, slot, function;
    int end = 0;
    int fields = sscanf(text, "%8x:%2x%n:%2x.%1x%n", &domain, &bus, &end, &slot, &function, &end);
    return fields >= 2 && !text[end] && domain < 0xffffff ? pci_bus_of(domain, bus) : 0;
}

struct pci_bus_name pci_bus_name(pci_bus bus)
{
    struct pci_bus_name name;
    snprintf(name.text, sizeof name.text, "%04x:%02x", (bus - 1) >> 8, (bus - 1) & 0xff);
    return name;
}
