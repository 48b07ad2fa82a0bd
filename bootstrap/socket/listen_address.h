/* Where a listener can be reached. These structs travel between ranks as plain bytes. */
#ifndef BOOTSTRAP_SOCKET_LISTEN_ADDRESS_H
#define BOOTSTRAP_SOCKET_LISTEN_ADDRESS_H

#include <chorale.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/un.h>

#include "lib/settings.h"

#define MAX_ENDPOINTS 5

struct endpoint {
    unsigned char ip[16]; /* IPv6, or IPv4 in its mapped form */
    uint16_t port;        /* in network order */
};

struct listen_address {
    uint64_t host; /* see host_identity() */
    uint8_t endpoint_count;
    uint8_t fastest; /* a bit for each endpoint on the fastest devices; 0 if no speed is known */
    struct endpoint endpoints[MAX_ENDPOINTS];
    uint32_t unix_name; /* of an abstract Unix socket, and so unique on the host; 0 for none */
};

struct address {
    socklen_t length;
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
};

/* Fills in one address for each interface that `ifnames` lists. If it is empty, takes loopback
 * and those most likely to reach other hosts. Ports are left at 0. */
chorale_status listen_address_from_interfaces(const char *ifnames,
                                              struct listen_address *listen_address);

/* Fails if the settings name interfaces that cannot be used. A failure names the
 * user's variable. */
chorale_status interfaces_check(const struct settings *settings);

/* Does nothing if the list has that IP address already, or is full. */
void listen_address_add(struct listen_address *listen_address, struct endpoint endpoint);

#define EVERY_ENDPOINT UINT32_MAX

/* Keeps loopback, and of the fastest endpoints the one whose turn it is, or EVERY_ENDPOINT. */
struct listen_address listen_address_fastest(const struct listen_address *all, uint32_t turn);

/* Tells apart listeners that have Unix sockets. */
static inline uint64_t listen_address_id(const struct listen_address *address)
{
    return address->host + address->unix_name;
}

struct endpoint endpoint_of(const struct sockaddr *address, uint16_t port);
bool endpoint_is_loopback(const struct endpoint *endpoint);
struct address endpoint_address(const struct endpoint *endpoint);
struct address listen_address_unix(const struct listen_address *listen_address);

/* "10.0.0.1:4000, [fd00::1]:4001" */
void listen_address_describe(const struct listen_address *listen_address, char *text,
                             size_t capacity);

#endif
