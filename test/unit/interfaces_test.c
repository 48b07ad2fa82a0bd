/* The choice of interfaces, on hosts that are made up. */
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>

#include "bootstrap/socket/listen_address.h"

static struct ifaddrs *made_up;

int __real_getifaddrs(struct ifaddrs **all), __wrap_getifaddrs(struct ifaddrs **all);
void __real_freeifaddrs(struct ifaddrs *all), __wrap_freeifaddrs(struct ifaddrs *all);

int __wrap_getifaddrs(struct ifaddrs **all)
{
    *all = made_up;
    return made_up ? 0 : __real_getifaddrs(all);
}

void __wrap_freeifaddrs(struct ifaddrs *all)
{
    if (all != made_up)
        __real_freeifaddrs(all);
}

/* The host's ends of containers' links can all have one address. */
Test(interfaces, many_with_one_address_are_listed_once)
{
    enum { COUNT = MAX_ENDPOINTS + 1 };
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(0x7f000002)};
    struct ifaddrs entries[COUNT];
    char names[COUNT][32];
    for (int i = 0; i < COUNT; i++) {
        snprintf(names[i], sizeof names[i], "madeup%d", i);
        entries[i] = (struct ifaddrs){.ifa_next = i ? &entries[i - 1] : NULL,
                                      .ifa_name = names[i],
                                      .ifa_flags = IFF_UP | IFF_RUNNING,
                                      .ifa_addr = (struct sockaddr *)&address};
    }
    struct listen_address listen_address;
    made_up = &entries[COUNT - 1];
    chorale_status status = listen_address_from_interfaces("", &listen_address);
    made_up = NULL;
    cr_assert_eq(status, CHORALE_OK);
    cr_assert_eq(listen_address.endpoint_count, 1);
}
