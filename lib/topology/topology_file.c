#include "lib/topology/topology_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/parse.h"
#include "lib/status.h"

#define FORMAT_NAME "chorale-topology"
#define FORMAT_VERSION 1
#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A line that is being taken apart. */
struct line {
    const char *path;
    unsigned number;
    char *rest;
};

static const char *next_word(struct line *line)
{
    const char *word = strtok_r(NULL, BLANKS, &line->rest);
    return word ? word : "";
}

static chorale_status refuse(const struct line *line, const char *word, const char *wanted)
{
    return fail(CHORALE_ERR_ARGUMENT, "%s, line %u: \"%s\" is not %s", line->path, line->number,
                word, wanted);
}

static chorale_status read_bus(struct line *line, pci_bus *bus)
{
    const char *word = next_word(line);
    *bus = pci_bus_parse(word);
    return *bus ? CHORALE_OK : refuse(line, word, "a PCI bus such as 0000:3b");
}

static chorale_status read_rate(struct line *line, uint16_t *gb_s)
{
    const char *word = next_word(line);
    uint64_t count = 0;
    if (!parse_count(word, &count) || !count || count > UINT16_MAX)
        return refuse(line, word, "a whole number of GB/s, from 1 to 65535");
    *gb_s = (uint16_t)count;
    return CHORALE_OK;
}

static chorale_status read_index(struct line *line, uint8_t *one_more)
{
    const char *word = next_word(line);
    uint64_t count = 0;
    if (!parse_count(word, &count) || count >= UINT8_MAX)
        return refuse(line, word, "a number from 0 to 254");
    *one_more = (uint8_t)(count + 1);
    return CHORALE_OK;
}

static chorale_status read_fabric(struct line *line, uint64_t *fabric)
{
    const char *word = next_word(line);
    return parse_count(word, fabric) && *fabric ? CHORALE_OK
                                                : refuse(line, word, "a number above 0");
}

static size_t count_buses(const pci_bus *buses, size_t capacity)
{
    size_t count = 0;
    while (count < capacity && buses[count])
        count++;
    return count;
}

static chorale_status read_property(struct line *line, const char *name, struct place *place)
{
    size_t switches = count_buses(place->switches, MAX_SWITCHES);
    size_t wires = count_buses(place->nvlink_peers, MAX_NVLINK_PEERS);
    if (parse_is_word(name, "socket"))
        return read_index(line, &place->socket);
    if (parse_is_word(name, "numa"))
        return read_index(line, &place->numa_node);
    if (parse_is_word(name, "bridge"))
        return read_bus(line, &place->host_bridge);
    if (parse_is_word(name, "pcie"))
        return read_rate(line, &place->pcie_gb_s);
    if (parse_is_word(name, "nvswitch"))
        return read_rate(line, &place->nvswitch_gb_s);
    if (parse_is_word(name, "fabric"))
        return read_fabric(line, &place->fabric);
    if (parse_is_word(name, "switch"))
        return switches < MAX_SWITCHES ? read_bus(line, &place->switches[switches])
                                       : refuse(line, name, "allowed more than 3 times");
    if (!parse_is_word(name, "nvlink"))
        return refuse(line, name, "socket, numa, bridge, switch, pcie, nvswitch, nvlink or fabric");
    if (wires == MAX_NVLINK_PEERS)
        return refuse(line, name, "allowed more than 7 times");
    chorale_status status = read_bus(line, &place->nvlink_peers[wires]);
    return status == CHORALE_OK ? read_rate(line, &place->nvlink_gb_s[wires]) : status;
}

static chorale_status read_device(struct line *line, const char *kind, struct machine *machine)
{
    struct machine_device device = {.is_gpu = parse_is_word(kind, "gpu")};
    if (!device.is_gpu && !parse_is_word(kind, "nic"))
        return refuse(line, kind, "gpu or nic");
    if (machine->count == MAX_MACHINE_DEVICES)
        return refuse(line, kind, "allowed after 64 devices");
    chorale_status status = read_bus(line, &device.place.bus);
    if (status == CHORALE_OK && machine_find(machine, device.place.bus))
        return refuse(line, pci_bus_name(device.place.bus).text, "allowed on two lines");
    for (const char *name; status == CHORALE_OK && *(name = next_word(line));)
        status = read_property(line, name, &device.place);
    machine->devices[machine->count++] = device;
    return status;
}

static chorale_status read_header(struct line *line, const char *name)
{
    if (!parse_is_word(name, FORMAT_NAME))
        return refuse(line, name, "\"" FORMAT_NAME " 1\", with which a topology starts");
    const char *word = next_word(line);
    uint64_t version = 0;
    if (!parse_count(word, &version) || version != FORMAT_VERSION)
        return refuse(line, word, "a version that this release reads; it reads 1");
    word = next_word(line);
    return *word ? refuse(line, word, "allowed on the version's line") : CHORALE_OK;
}

static chorale_status read_lines(const char *path, FILE *file, struct machine *machine)
{
    struct line line = {path, 0, NULL};
    chorale_status status = CHORALE_OK;
    char *text = NULL;
    bool has_header = false;
    for (size_t capacity = 0; status == CHORALE_OK && getline(&text, &capacity, file) >= 0;) {
        text[strcspn(text, "#")] = '\0';
        bool has_mark = !line.number++ && strncmp(text, BYTE_ORDER_MARK, 3) == 0;
        const char *first = strtok_r(text + (has_mark ? 3 : 0), BLANKS, &line.rest);
        if (first)
            status = has_header ? read_device(&line, first, machine) : read_header(&line, first);
        has_header |= first != NULL;
    }
    if (status == CHORALE_OK && ferror(file))
        status = fail(CHORALE_ERR_ARGUMENT, "reading the topology %s: %m", path);
    free(text);
    return status == CHORALE_OK && !has_header
               ? fail(CHORALE_ERR_ARGUMENT, "the topology %s has no line \"" FORMAT_NAME " 1\"",
                      path)
               : status;
}

chorale_status topology_file_read(const char *path, struct machine *machine)
{
    machine->count = 0;
    FILE *file = fopen(path, "re");
    if (!file)
        return fail(CHORALE_ERR_ARGUMENT, "opening the topology %s: %m", path);
    chorale_status status = read_lines(path, file, machine);
    fclose(file);
    return status;
}

static void write_place(const struct place *place, FILE *file)
{
    if (place->socket)
        fprintf(file, " socket %d", place->socket - 1);
    if (place->numa_node)
        fprintf(file, " numa %d", place->numa_node - 1);
    if (place->host_bridge)
        fprintf(file, " bridge %s", pci_bus_name(place->host_bridge).text);
    for (size_t i = 0; i < count_buses(place->switches, MAX_SWITCHES); i++)
        fprintf(file, " switch %s", pci_bus_name(place->switches[i]).text);
    if (place->pcie_gb_s)
        fprintf(file, " pcie %u", place->pcie_gb_s);
    if (place->nvswitch_gb_s)
        fprintf(file, " nvswitch %u", place->nvswitch_gb_s);
    for (size_t i = 0; i < count_buses(place->nvlink_peers, MAX_NVLINK_PEERS); i++)
        fprintf(file, " nvlink %s %u", pci_bus_name(place->nvlink_peers[i]).text,
                place->nvlink_gb_s[i]);
    if (place->fabric)
        fprintf(file, " fabric %#" PRIx64, place->fabric);
}

void topology_file_write(const struct machine *machine, FILE *file)
{
    fprintf(file, FORMAT_NAME " %d\n", FORMAT_VERSION);
    for (uint32_t i = 0; i < machine->count; i++) {
        const struct machine_device *device = &machine->devices[i];
        fprintf(file, "%s %s", device->is_gpu ? "gpu" : "nic",
                pci_bus_name(device->place.bus).text);
        write_place(&device->place, file);
        fputc('\n', file);
    }
}

const struct place *machine_find(const struct machine *machine, pci_bus bus)
{
    for (uint32_t i = 0; i < machine->count; i++)
        if (machine->devices[i].place.bus == bus)
            return &machine->devices[i].place;
    return NULL;
}
