#include "perf/info/machine.h"

#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "lib/device/open.h"
#include "lib/topology/locate.h"
#include "transports/setup/table.h"

/* A socket, a host bridge, and the switches. */
#define TREE_DEPTH (2 + MAX_SWITCHES)

/* The functions of one NIC share its bus. */
static void add(struct machine *machine, bool is_gpu, const struct place *place)
{
    if (place->bus && machine->count < MAX_MACHINE_DEVICES && !machine_find(machine, place->bus))
        machine->devices[machine->count++] = (struct machine_device){is_gpu, *place};
}

chorale_status machine_discover(struct machine *machine)
{
    struct place place;
    int gpus;
    machine->count = 0;
    device_count_gpus(&gpus);
    for (int ordinal = 0; ordinal < gpus; ordinal++) {
        struct device device;
        chorale_status status = device_open(ordinal, 0, &device);
        if (status == CHORALE_OK)
            status = locate_gpu("", device.pci_id, &place);
        device_close(&device);
        if (status != CHORALE_OK)
            return status;
        add(machine, true, &place);
    }
    glob_t nics = {0};
    glob("/sys/class/infiniband/*/device", 0, NULL, &nics);
    for (size_t i = 0; i < nics.gl_pathc; i++) {
        char path[PATH_MAX];
        locality_find_place(realpath(nics.gl_pathv[i], path) ? basename(path) : "", &place);
        add(machine, false, &place);
    }
    globfree(&nics);
    return CHORALE_OK;
}

struct name {
    char text[8];
};

static struct name name_of(const struct machine *machine, uint32_t index)
{
    bool is_gpu = machine->devices[index].is_gpu;
    uint8_t number = 0;
    for (uint32_t i = 0; i < index; i++)
        number += machine->devices[i].is_gpu == is_gpu;
    struct name name;
    snprintf(name.text, sizeof name.text, "%s%u", is_gpu ? "GPU" : "NIC", number);
    return name;
}

/* A device, and what lies above it from the socket down. */
struct leaf {
    uint32_t above[TREE_DEPTH];
    uint32_t index;
};

static int compare_leaves(const void *a, const void *b)
{
    const struct leaf *first = a, *second = b;
    for (size_t i = 0; i < TREE_DEPTH; i++)
        if (first->above[i] != second->above[i])
            return first->above[i] < second->above[i] ? -1 : 1;
    return first->index < second->index ? -1 : 1;
}

static void print_device(const struct machine *machine, uint32_t index, int indent)
{
    const struct place *place = &machine->devices[index].place;
    printf("%*s%s at %s", indent, "", name_of(machine, index).text, pci_bus_name(place->bus).text);
    if (place->pcie_gb_s)
        printf(", PCIe %u GB/s", place->pcie_gb_s);
    if (place->nvswitch_gb_s)
        printf(", NVLink switch %u GB/s", place->nvswitch_gb_s);
    for (size_t i = 0; i < MAX_NVLINK_PEERS && place->nvlink_peers[i]; i++)
        printf(", NVLink %u GB/s to %s", place->nvlink_gb_s[i],
               pci_bus_name(place->nvlink_peers[i]).text);
    puts(place->fabric ? ", in a fabric of several hosts" : "");
}

static void draw_tree(const struct machine *machine)
{
    struct leaf leaves[MAX_MACHINE_DEVICES];
    for (uint32_t i = 0; i < machine->count; i++) {
        const struct place *place = &machine->devices[i].place;
        leaves[i] = (struct leaf){{place->socket, place->host_bridge}, i};
        for (size_t level = MAX_SWITCHES, depth = 2; level--;)
            if (place->switches[level])
                leaves[i].above[depth++] = place->switches[level];
    }
    qsort(leaves, machine->count, sizeof *leaves, compare_leaves);
    for (const struct leaf *leaf = leaves; leaf < leaves + machine->count; leaf++) {
        int indent = 2;
        bool is_new = leaf == leaves;
        for (size_t depth = 0; depth < TREE_DEPTH; depth++) {
            uint32_t id = leaf->above[depth];
            is_new = is_new || id != leaf[-1].above[depth];
            if (id && is_new && depth == 0)
                printf("%*ssocket %u\n", indent, "", id - 1);
            else if (id && is_new)
                printf("%*s%s %s\n", indent, "", depth == 1 ? "host bridge" : "switch",
                       pci_bus_name(id).text);
            indent += id ? 2 : 0;
        }
        print_device(machine, leaf->index, indent);
    }
}

static void explain_path(struct path path, bool joins_gpus)
{
    const struct transport *transport =
        transports_pick(transports, &(struct device){.ordinal = 0}, path, true);
    printf("  %-6s%s", path_code(path.kind), path_name(path.kind));
    if (joins_gpus && transport->mapped)
        printf("; GPU ranks try %s first, for a predicted %.0f GB/s", transport->name,
               transport->cost(path).gb_s);
    putchar('\n');
}

static void draw_paths(const struct machine *machine)
{
    struct path between_gpus[PATH_KINDS] = {0};
    bool is_seen[PATH_KINDS] = {0};
    printf("\nPaths\n        ");
    for (uint32_t b = 0; b < machine->count; b++)
        printf(" %5s", name_of(machine, b).text);
    for (uint32_t a = 0; a < machine->count; a++) {
        const struct machine_device *from = &machine->devices[a];
        if (from->is_gpu)
            printf("\n  %-6s", name_of(machine, a).text);
        for (uint32_t b = 0; from->is_gpu && b < machine->count; b++) {
            const struct machine_device *to = &machine->devices[b];
            struct path path = path_between(&from->place, &to->place);
            if (to->is_gpu)
                between_gpus[path.kind] = path;
            else
                path.kind = path_by_pcie(&from->place, &to->place, &(uint32_t){0});
            is_seen[path.kind] = true;
            printf(" %5s", path_code(path.kind));
        }
    }
    printf("\n\n");
    for (enum path_kind kind = PATH_SAME_DEVICE + 1; kind < PATH_KINDS; kind++)
        if (is_seen[kind])
            explain_path(between_gpus[kind].kind ? between_gpus[kind] : (struct path){.kind = kind},
                         between_gpus[kind].kind);
}

void machine_draw(const struct machine *machine)
{
    printf("\nMachine\n%s", machine->count ? "" : "  no GPU and no RDMA device\n");
    draw_tree(machine);
    if (machine->count > 1)
        draw_paths(machine);
}

chorale_status machine_save(const struct machine *machine, const char *path)
{
    FILE *file = fopen(path, "we");
    if (file)
        topology_file_write(machine, file);
    return file && fclose(file) == 0 ? CHORALE_OK : fail_errno("writing %s", path);
}
