#include "lib/topology/locate.h"

#include "lib/status.h"
#include "lib/topology/nvml.h"
#include "lib/topology/topology_file.h"

static chorale_status find_in_file(const char *file, const char *pci_id, struct place *place)
{
    struct machine machine;
    chorale_status status = topology_file_read(file, &machine);
    if (status != CHORALE_OK)
        return status;
    const struct place *found = machine_find(&machine, pci_bus_parse(pci_id));
    if (!found)
        return fail(CHORALE_ERR_ARGUMENT, "the topology %s has no line for the device at %s", file,
                    pci_id);
    *place = *found;
    return CHORALE_OK;
}

chorale_status locate_gpu(const char *file, const char *pci_id, struct place *place)
{
    if (*file)
        return find_in_file(file, pci_id, place);
    locality_find_place(pci_id, place);
    if (place->bus)
        nvml_describe(place);
    return CHORALE_OK;
}

static bool find_in_tree(const char *file, const char *pci_id, struct place *place)
{
    if (!*file || find_in_file(file, pci_id, place) != CHORALE_OK)
        locality_find_place(pci_id, place);
    return place->host_bridge || place->switches[0] || place->socket;
}

unsigned locate_distance(const char *file, const char *from, const char *to)
{
    if (!*from)
        return locality_distance_from_thread(to);
    struct place a, b;
    if (!find_in_tree(file, from, &a) || !find_in_tree(file, to, &b))
        return DISTANCE_UNKNOWN;
    uint32_t switches;
    enum path_kind kind = path_by_pcie(&a, &b, &switches);
    if (kind <= PATH_HOST_BRIDGE)
        return kind == PATH_PCIE_SWITCH ? switches : DISTANCE_HOST_BRIDGE;
    bool shares_memory = !a.numa_node || !b.numa_node || a.numa_node == b.numa_node;
    return kind == PATH_SAME_SOCKET && shares_memory ? DISTANCE_SAME_MEMORY : DISTANCE_OTHER_MEMORY;
}
