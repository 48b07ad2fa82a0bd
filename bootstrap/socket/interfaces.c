/* Chooses the network interfaces to listen on. */
#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "bootstrap/socket/listen_address.h"
#include "lib/host.h"
#include "lib/parse.h"
#include "lib/status.h"

/* A link-local address means nothing to a peer without its own scope number. */
static bool is_usable(const struct ifaddrs *entry)
{
    const struct sockaddr *address = entry->ifa_addr;
    if (!address || !(entry->ifa_flags & IFF_UP) || !(entry->ifa_flags & IFF_RUNNING))
        return false;
    return address->sa_family == AF_INET ||
           (address->sa_family == AF_INET6 &&
            !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr));
}

/* The address that stands for an interface: its first in IPv4, or else in IPv6. */
static const struct ifaddrs *best_address(const struct ifaddrs *all, const char *name)
{
    const struct ifaddrs *best = NULL;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        if (!is_usable(entry) || strcasecmp(entry->ifa_name, name) != 0)
            continue;
        if (entry->ifa_addr->sa_family == AF_INET)
            return entry;
        best = best ? best : entry;
    }
    return best;
}

static void add_endpoint(const struct ifaddrs *entry, struct listen_address *listen_address)
{
    listen_address_add(listen_address, endpoint_of(entry->ifa_addr, 0));
}

/* `name` is NULL for patterns, which a front end may have written. */
static chorale_status refuse_interface(const struct ifaddrs *all, const char *name)
{
    char present[512] = "";
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (best_address(all, entry->ifa_name) == entry)
            text_append(present, sizeof present, "%s%s", *present ? ", " : "", entry->ifa_name);
    return fail(CHORALE_ERR_ARGUMENT,
                "no interface that is up and has an address %s%s; there are: %s",
                name ? "is called " : "fits that", name ? name : "", *present ? present : "none");
}

/* A default route is one whose mask, or prefix length, is all zeros. */
static bool has_default_route(const char *name)
{
    bool found = false;
    for (int v6 = 0; v6 <= 1 && !found; v6++) {
        FILE *table = fopen(v6 ? "/proc/net/ipv6_route" : "/proc/net/route", "re");
        if (!table)
            continue;
        char line[256], owner[16], mask[16];
        while (!found && fgets(line, sizeof line, table)) {
            int fields = v6 ? sscanf(line, "%*s %15s %*s %*s %*s %*s %*s %*s %*s %15s", mask, owner)
                            : sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %15s", owner, mask);
            found = fields == 2 && !mask[strspn(mask, "0")] && strcmp(owner, name) == 0;
        }
        fclose(table);
    }
    return found;
}

static bool sysfs_has(const char *name, const char *pattern)
{
    char path[128];
    snprintf(path, sizeof path, "/sys/class/net/%s/%s", name, pattern);
    glob_t matches = {0};
    bool found = glob(path, GLOB_NOSORT, NULL, &matches) == 0;
    globfree(&matches);
    return found;
}

/* Directly, or from as high up as a bridge on a VLAN on a bond. */
static bool rests_on_device(const char *name)
{
    return sysfs_has(name, "device") || sysfs_has(name, "lower_*/device") ||
           sysfs_has(name, "lower_*/lower_*/device") ||
           sysfs_has(name, "lower_*/lower_*/lower_*/device");
}

struct interface_name {
    char text[IF_NAMESIZE];
};

/* The entry may be an alias, such as eth0:1. */
static struct interface_name interface_of(const struct ifaddrs *entry)
{
    struct interface_name name;
    snprintf(name.text, sizeof name.text, "%.*s", (int)strcspn(entry->ifa_name, ":"),
             entry->ifa_name);
    return name;
}

/* In Mb/s, or 0 if it is unknown. A virtual interface's own figure is made up. */
static int speed_of(const struct ifaddrs *entry)
{
    struct interface_name name = interface_of(entry);
    char path[64], text[16] = "";
    snprintf(path, sizeof path, "/sys/class/net/%s/speed", name.text);
    FILE *file = rests_on_device(name.text) ? fopen(path, "re") : NULL;
    if (!file)
        return 0;
    long speed = fgets(text, sizeof text, file) ? strtol(text, NULL, 10) : 0;
    fclose(file);
    return speed > 0 ? (int)speed : 0;
}

static int top_speed(const struct ifaddrs *all, const char *filter)
{
    int top = 0;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        if (is_usable(entry) && parse_filter_admits(filter, entry->ifa_name, NULL))
            top = (int)max_u64((uint64_t)top, (uint64_t)speed_of(entry));
    }
    return top;
}

/* Best first. Loopback serves this host's ranks, and the rest go by how likely they are to lead to
 * other hosts, and then by speed. A bridge with no device under it serves containers or guests. */
enum preference {
    LOOPBACK,
    DEFAULT_ROUTE,
    FASTEST_DEVICE,
    DEVICE,
    VIRTUAL,
    LOCAL_BRIDGE,
    PREFERENCE_COUNT
};

static enum preference preference_of(const struct ifaddrs *entry, int top)
{
    struct interface_name name = interface_of(entry);
    if (entry->ifa_flags & IFF_LOOPBACK)
        return strcmp(name.text, entry->ifa_name) == 0 ? LOOPBACK : VIRTUAL;
    if (has_default_route(name.text))
        return DEFAULT_ROUTE;
    if (rests_on_device(name.text))
        return speed_of(entry) == top ? FASTEST_DEVICE : DEVICE;
    return sysfs_has(name.text, "bridge") ? LOCAL_BRIDGE : VIRTUAL;
}

/* A host may have more interfaces than a listen address has room for. */
static void add_preferred(const struct ifaddrs *all, const char *filter,
                          struct listen_address *listen_address)
{
    const struct ifaddrs *found[PREFERENCE_COUNT][MAX_ENDPOINTS];
    size_t counts[PREFERENCE_COUNT] = {0};
    int top = top_speed(all, filter);
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        if (best_address(all, entry->ifa_name) != entry ||
            !parse_filter_admits(filter, entry->ifa_name, NULL))
            continue;
        enum preference preference = preference_of(entry, top);
        if (counts[preference] < MAX_ENDPOINTS)
            found[preference][counts[preference]++] = entry;
    }
    for (int preference = 0; preference < PREFERENCE_COUNT; preference++)
        for (size_t i = 0; i < counts[preference]; i++)
            add_endpoint(found[preference][i], listen_address);
}

static void mark_fastest(const struct ifaddrs *all, struct listen_address *listen_address)
{
    int top = 1;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        for (unsigned i = 0; is_usable(entry) && i < listen_address->endpoint_count; i++) {
            struct endpoint own = endpoint_of(entry->ifa_addr, 0);
            bool is_listed = memcmp(own.ip, listen_address->endpoints[i].ip, sizeof own.ip) == 0;
            int speed = is_listed ? speed_of(entry) : 0;
            if (speed >= top)
                listen_address->fastest = (speed == top ? listen_address->fastest : 0) | 1u << i;
            top = speed > top ? speed : top;
        }
    }
}

/* A pattern need not match, but a plain name must. */
static chorale_status add_listed(const struct ifaddrs *all, const char *list,
                                 struct listen_address *listen_address)
{
    for (char name[FILTER_BYTES]; parse_next_item(&list, name, sizeof name);) {
        if (strpbrk(name, "*?[")) {
            add_preferred(all, name, listen_address);
            continue;
        }
        const struct ifaddrs *entry = best_address(all, name);
        if (!entry)
            return refuse_interface(all, name);
        if (listen_address->endpoint_count == MAX_ENDPOINTS)
            return fail(CHORALE_ERR_ARGUMENT, "at most %d interfaces can be used", MAX_ENDPOINTS);
        add_endpoint(entry, listen_address);
    }
    return CHORALE_OK;
}

chorale_status listen_address_from_interfaces(const char *ifnames,
                                              struct listen_address *listen_address)
{
    memset(listen_address, 0, sizeof *listen_address);
    listen_address->host = host_identity();
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return fail_errno("listing the network interfaces");
    chorale_status status =
        parse_filter_exclusions(ifnames) ? CHORALE_OK : add_listed(all, ifnames, listen_address);
    if (status == CHORALE_OK && !listen_address->endpoint_count)
        add_preferred(all, ifnames, listen_address);
    if (status == CHORALE_OK && !listen_address->endpoint_count && *ifnames)
        status = refuse_interface(all, NULL);
    mark_fastest(all, listen_address);
    freeifaddrs(all);
    if (status == CHORALE_OK && !listen_address->endpoint_count)
        return fail(CHORALE_ERR_UNAVAILABLE, "no network interface is up, not even loopback");
    return status;
}

chorale_status interfaces_check(const struct settings *settings)
{
    chorale_status status =
        *settings->ifname
            ? listen_address_from_interfaces(settings->ifname, &(struct listen_address){0})
            : CHORALE_OK;
    return status == CHORALE_ERR_ARGUMENT
               ? fail(status, "%s names \"%s\", but %s", ORIGIN_ARGUMENTS(settings->ifname_origin),
                      chorale_last_error())
               : status;
}
