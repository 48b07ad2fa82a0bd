#include "lib/topology/locality.h"

#include <stdio.h>

#include "lib/dynlib.h"

#ifdef CHORALE_WITH_HWLOC
#include <hwloc.h>
#endif

#if HWLOC_API_VERSION >= 0x20000

/* Only these functions may be used. hwloc's inline helpers call the library directly, and would
 * need it at link time. */
#define HWLOC_FUNCTIONS(X) \
    X(hwloc_topology_init) \
    X(hwloc_topology_set_io_types_filter) \
    X(hwloc_topology_set_type_filter) \
    X(hwloc_topology_load) \
    X(hwloc_get_obj_by_depth) \
    X(hwloc_bitmap_alloc) \
    X(hwloc_bitmap_free) \
    X(hwloc_bitmap_and) \
    X(hwloc_bitmap_intersects) \
    X(hwloc_bitmap_first) \
    X(hwloc_bitmap_weight) \
    X(hwloc_get_cpubind) \
    X(hwloc_set_cpubind) \
    X(hwloc_get_membind) \
    X(hwloc_set_membind)

static struct {
    HWLOC_FUNCTIONS(DYNLIB_FIELD)
} hw;

static hwloc_topology_t machine;

static chorale_status start(void)
{
    /* Without OS devices, no plug-in starts a GPU runtime. */
    if (hw.hwloc_topology_init(&machine) != 0 ||
        hw.hwloc_topology_set_io_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_ALL) != 0 ||
        hw.hwloc_topology_set_type_filter(machine, HWLOC_OBJ_OS_DEVICE,
                                          HWLOC_TYPE_FILTER_KEEP_NONE) != 0 ||
        hw.hwloc_topology_load(machine) != 0)
        return fail_errno("reading the machine's topology");
    return CHORALE_OK;
}

#define SYMBOL(name) DYNLIB_SYMBOL(hw, name)
static const struct dynlib_symbol symbols[] = {HWLOC_FUNCTIONS(SYMBOL)};
static struct dynlib hwloc =
    DYNLIB("libhwloc.so.15", "hwloc library", symbols, CHORALE_ERR_UNAVAILABLE, start);

static hwloc_obj_t find_device(const char *pci_id)
{
    unsigned domain, bus, slot, function;
    if (sscanf(pci_id, "%x:%x:%x.%x", &domain, &bus, &slot, &function) != 4 ||
        dynlib_open(&hwloc) != CHORALE_OK)
        return NULL;
    hwloc_obj_t device = hw.hwloc_get_obj_by_depth(machine, HWLOC_TYPE_DEPTH_PCI_DEVICE, 0);
    for (; device; device = device->next_cousin) {
        const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
        if (pci->domain == domain && pci->bus == bus && pci->dev == slot && pci->func == function)
            break;
    }
    return device;
}

/* The smallest object with CPUs and NUMA nodes that the device is attached to. */
static hwloc_obj_t non_io_ancestor(hwloc_obj_t device)
{
    while (device && !device->cpuset)
        device = device->parent;
    return device;
}

/* A switch appears as a bridge with a further bridge for each of its ports. One with a single port
 * in use joins nothing. */
void locality_find_place(const char *pci_id, struct place *place)
{
    *place = (struct place){.bus = pci_bus_parse(pci_id)};
    hwloc_obj_t above = find_device(pci_id);
    for (size_t switches = 0; above && !above->cpuset; above = above->parent) {
        if (above->type != HWLOC_OBJ_BRIDGE)
            continue;
        const struct hwloc_bridge_attr_s *bridge = &above->attr->bridge;
        pci_bus bus =
            pci_bus_of(bridge->downstream.pci.domain, bridge->downstream.pci.secondary_bus);
        if (above->parent->cpuset)
            place->host_bridge = bus;
        else if (above->io_arity > 1 && above->io_first_child->type == HWLOC_OBJ_BRIDGE &&
                 switches < MAX_SWITCHES)
            place->switches[switches++] = bus;
    }
    if (above && hw.hwloc_bitmap_weight(above->nodeset) == 1)
        place->numa_node = (uint8_t)(hw.hwloc_bitmap_first(above->nodeset) + 1);
    while (above && above->type != HWLOC_OBJ_PACKAGE)
        above = above->parent;
    place->socket = above ? (uint8_t)(above->logical_index + 1) : 0;
}

/* Returns NULL on failure. */
static hwloc_cpuset_t cpus_of_this_thread(void)
{
    hwloc_cpuset_t cpus = hw.hwloc_bitmap_alloc();
    if (!cpus || hw.hwloc_get_cpubind(machine, cpus, HWLOC_CPUBIND_THREAD) == 0)
        return cpus;
    hw.hwloc_bitmap_free(cpus);
    return NULL;
}

unsigned locality_distance_from_thread(const char *pci_id)
{
    hwloc_obj_t target = find_device(pci_id);
    hwloc_cpuset_t cpus = target ? cpus_of_this_thread() : NULL;
    if (!cpus)
        return DISTANCE_UNKNOWN;
    bool is_near = hw.hwloc_bitmap_intersects(cpus, non_io_ancestor(target)->cpuset);
    hw.hwloc_bitmap_free(cpus);
    return is_near ? DISTANCE_SAME_MEMORY : DISTANCE_OTHER_MEMORY;
}

void locality_bind_thread(const char *pci_id)
{
    hwloc_obj_t ancestor = non_io_ancestor(find_device(pci_id));
    hwloc_cpuset_t cpus = ancestor ? cpus_of_this_thread() : NULL;
    if (!cpus)
        return;
    bool overlaps = hw.hwloc_bitmap_intersects(cpus, ancestor->cpuset);
    hw.hwloc_bitmap_and(cpus, cpus, ancestor->cpuset);
    hw.hwloc_set_cpubind(machine, overlaps ? cpus : ancestor->cpuset, HWLOC_CPUBIND_THREAD);
    hw.hwloc_bitmap_free(cpus);
}

#define BY_THREAD (HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET)

struct numa_scope locality_enter_memory(const char *pci_id)
{
    hwloc_obj_t ancestor = non_io_ancestor(find_device(pci_id));
    hwloc_nodeset_t nodes = ancestor ? hw.hwloc_bitmap_alloc() : NULL;
    hwloc_membind_policy_t policy;
    if (!nodes)
        return (struct numa_scope){0};
    /* A policy that the user has chosen is left alone. */
    if (hw.hwloc_get_membind(machine, nodes, &policy, BY_THREAD) == 0 &&
        policy == HWLOC_MEMBIND_FIRSTTOUCH &&
        hw.hwloc_set_membind(machine, ancestor->nodeset, HWLOC_MEMBIND_BIND, BY_THREAD) == 0)
        return (struct numa_scope){nodes};
    hw.hwloc_bitmap_free(nodes);
    return (struct numa_scope){0};
}

void locality_leave_memory(struct numa_scope scope)
{
    if (!scope.nodes)
        return;
    hw.hwloc_set_membind(machine, scope.nodes, HWLOC_MEMBIND_DEFAULT, BY_THREAD);
    hw.hwloc_bitmap_free(scope.nodes);
}

#else

void locality_find_place(const char *pci_id, struct place *place)
{
    *place = (struct place){.bus = pci_bus_parse(pci_id)};
}

unsigned locality_distance_from_thread(const char *pci_id)
{
    (void)pci_id;
    return DISTANCE_UNKNOWN;
}

void locality_bind_thread(const char *pci_id)
{
    (void)pci_id;
}

struct numa_scope locality_enter_memory(const char *pci_id)
{
    (void)pci_id;
    return (struct numa_scope){0};
}

void locality_leave_memory(struct numa_scope scope)
{
    (void)scope;
}

#endif
