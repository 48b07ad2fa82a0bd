#include "bootstrap/socket/listen_address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "lib/status.h"

static const unsigned char mapped_prefix[12] = {[10] = 0xff, [11] = 0xff};

static bool is_v4(const struct endpoint *endpoint)
{
    return memcmp(endpoint->ip, mapped_prefix, sizeof mapped_prefix) == 0;
}

bool endpoint_is_loopback(const struct endpoint *endpoint)
{
    return is_v4(endpoint) ? endpoint->ip[12] == 127
                           : memcmp(endpoint->ip, &in6addr_loopback, sizeof endpoint->ip) == 0;
}

struct address endpoint_address(const struct endpoint *endpoint)
{
    struct address address;
    memset(&address, 0, sizeof address);
    if (is_v4(endpoint)) {
        address.length = sizeof address.v4;
        address.v4.sin_family = AF_INET;
        address.v4.sin_port = endpoint->port;
        memcpy(&address.v4.sin_addr, endpoint->ip + sizeof mapped_prefix, 4);
    } else {
        address.length = sizeof address.v6;
        address.v6.sin6_family = AF_INET6;
        address.v6.sin6_port = endpoint->port;
        memcpy(&address.v6.sin6_addr, endpoint->ip, sizeof endpoint->ip);
    }
    return address;
}

struct endpoint endpoint_of(const struct sockaddr *address, uint16_t port)
{
    struct endpoint endpoint = {.port = port};
    if (address->sa_family == AF_INET) {
        memcpy(endpoint.ip, mapped_prefix, sizeof mapped_prefix);
        memcpy(endpoint.ip + sizeof mapped_prefix, &((const struct sockaddr_in *)address)->sin_addr,
               4);
    } else {
        memcpy(endpoint.ip, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof endpoint.ip);
    }
    return endpoint;
}

void listen_address_add(struct listen_address *listen_address, struct endpoint endpoint)
{
    for (unsigned i = 0; i < listen_address->endpoint_count; i++)
        if (memcmp(listen_address->endpoints[i].ip, endpoint.ip, sizeof endpoint.ip) == 0)
            return;
    if (listen_address->endpoint_count < MAX_ENDPOINTS)
        listen_address->endpoints[listen_address->endpoint_count++] = endpoint;
}

struct listen_address listen_address_fastest(const struct listen_address *all, uint32_t turn)
{
    struct listen_address kept = {.host = all->host, .unix_name = all->unix_name};
    uint32_t count = (uint32_t)__builtin_popcount(all->fastest), seen = 0;
    for (uint32_t i = 0; i < min_u64(all->endpoint_count, MAX_ENDPOINTS); i++) {
        bool is_chosen =
            !count || (all->fastest >> i & 1 && (turn == EVERY_ENDPOINT || turn % count == seen++));
        if (is_chosen || endpoint_is_loopback(&all->endpoints[i]))
            listen_address_add(&kept, all->endpoints[i]);
    }
    return kept;
}

struct address listen_address_unix(const struct listen_address *listen_address)
{
    struct address address = {.local.sun_family = AF_UNIX};
    int length = snprintf(address.local.sun_path + 1, sizeof address.local.sun_path - 1,
                          "chorale-%08x", listen_address->unix_name);
    address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return address;
}

void listen_address_describe(const struct listen_address *listen_address, char *text,
                             size_t capacity)
{
    text[0] = 0;
    for (unsigned i = 0; i < listen_address->endpoint_count; i++) {
        const struct endpoint *endpoint = &listen_address->endpoints[i];
        bool v4 = is_v4(endpoint);
        char ip[INET6_ADDRSTRLEN];
        inet_ntop(v4 ? AF_INET : AF_INET6, endpoint->ip + (v4 ? sizeof mapped_prefix : 0), ip,
                  sizeof ip);
        text_append(text, capacity, v4 ? "%s%s:%u" : "%s[%s]:%u", i ? ", " : "", ip,
                    ntohs(endpoint->port));
    }
}
