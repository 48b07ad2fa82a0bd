#include "transports/ib/ports.h"

#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/parse.h"
#include "lib/topology/locate.h"

#define MAX_PORTS 64 /* each has a bit in a word */
#define MAX_READS 16
#define FULL_MEMBER 0x8000

struct port_list {
    struct ibv_device **devices;
    uint32_t count, active_count;
    struct port ports[MAX_PORTS]; /* the allowed ones, without contexts */
    char seen[MESSAGE_BYTES / 2];
};

static unsigned distance_to(const struct ibv_device *nic, const struct device *device,
                            const char *topology_file)
{
    char link[IBV_SYSFS_PATH_MAX + 8], path[PATH_MAX];
    snprintf(link, sizeof link, "%s/device", nic->ibdev_path);
    return device && realpath(link, path)
               ? locate_distance(topology_file, device->pci_id, basename(path))
               : DISTANCE_UNKNOWN;
}

static void add_device(struct ibv_device *nic, const struct settings *settings,
                       const struct device *device, struct port_list *list)
{
    struct ibv_device_attr limits = {0};
    struct ibv_context *context = verbs.ibv_open_device(nic);
    if (!context) {
        text_append(list->seen, sizeof list->seen, ", %s (%m)", nic->name);
        return;
    }
    verbs.ibv_query_device(context, &limits);
    for (uint32_t number = 1; number <= limits.phys_port_cnt && list->count < MAX_PORTS; number++) {
        struct port port = {
            .nic = nic, .number = (uint8_t)number, .max_completions = (uint32_t)limits.max_cqe};
        port.max_reads = (uint8_t)clamp_u64(
            min_u64((uint64_t)limits.max_qp_rd_atom, (uint64_t)limits.max_qp_init_rd_atom), 1,
            MAX_READS);
        snprintf(port.name, sizeof port.name, "%s:%u", nic->name, number);
        verbs.ibv_query_port(context, port.number,
                             (struct _compat_ibv_port_attr *)&port.attributes);
        bool is_active = port.attributes.state == IBV_PORT_ACTIVE;
        /* iWARP and EFA have no queue pairs that can be connected by their numbers. */
        bool is_known = nic->transport_type == IBV_TRANSPORT_IB;
        text_append(list->seen, sizeof list->seen, ", %s%s", port.name,
                    !is_known   ? " (neither InfiniBand nor RoCE)"
                    : is_active ? ""
                                : " (down)");
        port.is_ethernet = port.attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
        if (!is_known ||
            !parse_filter_admits(settings ? settings->ib_devices : "", nic->name, port.name))
            continue;
        port.distance = distance_to(nic, device, settings ? settings->topology_file : "");
        port.is_down = !is_active;
        list->active_count += is_active;
        list->ports[list->count++] = port;
    }
    verbs.ibv_close_device(context);
}

/* *out may be set, and must then be freed, even on failure. */
static chorale_status port_list_create(const struct settings *settings, const struct device *device,
                                       struct port_list **out)
{
    const char *allowed = settings ? settings->ib_devices : "";
    chorale_status status = verbs_load();
    if (status != CHORALE_OK)
        return status;
    struct port_list *list = *out = calloc(1, sizeof *list);
    if (!list)
        return fail_memory("the list of RDMA ports");
    list->devices = verbs.ibv_get_device_list(NULL);
    for (size_t i = 0; list->devices && list->devices[i]; i++)
        add_device(list->devices[i], settings, device, list);
    if (list->active_count)
        return CHORALE_OK;
    if (!*list->seen)
        return fail(CHORALE_ERR_UNAVAILABLE, "there is no RDMA device");
    if (!*allowed)
        return fail(CHORALE_ERR_UNAVAILABLE, "no RDMA port can be used:%s", list->seen + 1);
    return fail(CHORALE_ERR_UNAVAILABLE, ORIGIN_FORMAT ", which names no active port; there are:%s",
                ORIGIN_ARGUMENTS(settings->ib_devices_origin), list->seen + 1);
}

static void port_list_free(struct port_list *list)
{
    if (list && list->devices)
        verbs.ibv_free_device_list(list->devices);
    free(list);
}

chorale_status ports_probe(void)
{
    struct port_list *list = NULL;
    chorale_status status = port_list_create(NULL, NULL, &list);
    port_list_free(list);
    return status;
}

/* Where there is InfiniBand, an Ethernet port is usually there for management. */
static unsigned cost_of(const struct port *port)
{
    return port->is_ethernet << 16 | port->distance;
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(((const struct port *)a)->name, ((const struct port *)b)->name);
}

/* Equally good ports are sorted by name, so that all nodes pair up the same rails. */
static int compare_ports(const void *left, const void *right)
{
    const struct port *a = left, *b = right;
    return cost_of(a) == cost_of(b) ? compare_names(a, b) : cost_of(a) < cost_of(b) ? -1 : 1;
}

static void set_indices(struct port *ports, uint32_t count)
{
    qsort(ports, count, sizeof *ports, compare_names);
    for (uint32_t i = 0; i < count; i++)
        ports[i].position = ports[i].index = i;
}

uint32_t ports_choose_listed(struct port *ports, uint32_t count, uint64_t port_bits)
{
    set_indices(ports, count);
    uint32_t chosen = 0;
    for (uint32_t i = 0; i < count && chosen < MAX_RAILS; i++)
        if (port_bits >> i & 1 && !ports[i].is_down)
            ports[chosen++] = ports[i];
    return chosen;
}

uint32_t ports_choose(struct port *ports, uint32_t count, uint32_t max_count, uint32_t node_rank)
{
    set_indices(ports, count);
    qsort(ports, count, sizeof *ports, compare_ports);
    uint32_t active = 0, best = 0;
    for (uint32_t i = 0; i < count; i++)
        ports[i].position =
            i && cost_of(&ports[i]) == cost_of(&ports[i - 1]) ? ports[i - 1].position + 1 : 0;
    for (uint32_t i = 0; i < count; i++)
        if (!ports[i].is_down)
            ports[active++] = ports[i];
    while (best < active && cost_of(&ports[best]) == cost_of(ports))
        best++;
    if (best <= max_count || !max_count)
        return best;
    memmove(ports, ports + node_rank % (best / max_count) * max_count, max_count * sizeof *ports);
    return max_count;
}

unsigned gid_score(const struct ibv_gid_entry *entry)
{
    struct in6_addr address;
    memcpy(&address, entry->gid.raw, sizeof address);
    if (IN6_IS_ADDR_UNSPECIFIED(&address))
        return 0;
    if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
        return 1;
    if (!IN6_IS_ADDR_V4MAPPED(&address))
        return IN6_IS_ADDR_LINKLOCAL(&address) ? 2 : 3;
    return address.s6_addr[12] == 169 && address.s6_addr[13] == 254 ? 2 : 4;
}

static chorale_status find_gid(uint64_t wanted, struct port *port)
{
    unsigned best = 0;
    for (uint32_t index = 0; index < (uint32_t)port->attributes.gid_tbl_len; index++) {
        struct ibv_gid_entry entry;
        if (setting_or(wanted, index) == index &&
            verbs._ibv_query_gid_ex(port->context, port->number, index, &entry, 0, sizeof entry) ==
                0 &&
            gid_score(&entry) > best) {
            best = gid_score(&entry);
            port->gid = entry;
        }
    }
    if (best)
        return CHORALE_OK;
    return wanted == SETTING_AUTO
               ? fail(CHORALE_ERR_UNAVAILABLE, "%s has no GID", port->name)
               : fail(CHORALE_ERR_UNAVAILABLE, "CHORALE_IB_GID_INDEX is %u, but %s has none there",
                      (unsigned)wanted, port->name);
}

static chorale_status find_partition(uint64_t wanted, struct port *port)
{
    if (wanted == SETTING_AUTO)
        return CHORALE_OK;
    for (uint16_t index = 0; index < port->attributes.pkey_tbl_len; index++) {
        __be16 key;
        if (verbs.ibv_query_pkey(port->context, port->number, index, &key) == 0 &&
            (ntohs(key) | FULL_MEMBER) == (wanted | FULL_MEMBER)) {
            port->partition_index = index;
            return CHORALE_OK;
        }
    }
    return fail(CHORALE_ERR_UNAVAILABLE, "CHORALE_IB_PARTITION_KEY is %#x, but %s is not a member",
                (unsigned)wanted, port->name);
}

/* Ports beyond the table's size share its last entry. */
static struct port_history *find_history(const char *name)
{
    static struct port_history histories[MAX_PORTS];
    uint64_t hash = hash_bytes(HASH_START, name, strlen(name)) | 1;
    struct port_history *history = histories;
    for (; history < histories + MAX_PORTS - 1; history++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&history->name_hash, &found, hash) || found == hash)
            break;
    }
    return history;
}

static chorale_status open_port(const struct settings *settings, struct port *port)
{
    port->context = verbs.ibv_open_device(port->nic);
    if (!port->context)
        return verbs_fail("opening the device", port->name);
    if (fcntl(port->context->async_fd, F_SETFL, O_NONBLOCK) != 0)
        return verbs_fail("preparing to read events", port->name);
    port->history = find_history(port->name);
    chorale_status status = find_gid(settings->ib_gid_index, port);
    return status == CHORALE_OK ? find_partition(settings->ib_partition_key, port) : status;
}

chorale_status ports_open(const struct settings *settings, const struct device *device,
                          uint64_t port_bits, struct port ports[MAX_RAILS], uint32_t *count)
{
    struct port_list *list = NULL;
    chorale_status status = port_list_create(settings, device, &list);
    uint32_t chosen = 0;
    if (status == CHORALE_OK)
        chosen = port_bits ? ports_choose_listed(list->ports, list->count, port_bits)
                           : ports_choose(list->ports, list->count, (uint32_t)settings->ib_rails,
                                          (uint32_t)device->node_rank);
    if (status == CHORALE_OK && !chosen)
        status = fail(CHORALE_ERR_UNAVAILABLE,
                      "no port is up on the rail that it needs; there are:%s", list->seen + 1);
    for (*count = 0; *count < chosen && status == CHORALE_OK; ++*count) {
        ports[*count] = list->ports[*count];
        status = open_port(settings, &ports[*count]);
    }
    port_list_free(list);
    return status;
}

void port_close(struct port *port)
{
    if (port->context)
        verbs.ibv_close_device(port->context);
}
