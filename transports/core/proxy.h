/* A proxy is a thread that polls the progress callbacks of its clients. A process has at most one
 * of each kind for each device, which all communicators share. It starts with its first client and
 * ends with its last, and a forked child starts its own.
 *
 * A callback must not wait for a peer, or for a lock that another thread may hold for long: that
 * would delay every other client, and the peer may be one of them. */
#ifndef TRANSPORTS_CORE_PROXY_H
#define TRANSPORTS_CORE_PROXY_H

#include <sys/queue.h>

#include "lib/device/device.h"

enum proxy_kind {
    PROXY_NETWORK,  /* makes no CUDA call, because one could stall behind the application's */
    PROXY_CHANNELS, /* makes CUDA copies */
    PROXY_SETUP     /* allocates memory for links, which can stall in CUDA */
};

enum proxy_result {
    PROXY_MOVED,
    PROXY_EXPECTING, /* nothing moved, but a kernel may give it work that must not wait */
    PROXY_IDLE,      /* nothing moved, but something may at any time */
    PROXY_PARK       /* nothing can move until proxy_wake() */
};

typedef enum proxy_result proxy_callback(void *context);

/* Starts zeroed. Only proxy.c uses the fields. */
struct proxy_client {
    struct proxy *proxy;
    proxy_callback *progress;
    void *context;

    /* The proxy's lock guards the rest. */
    struct proxy_tier *tier; /* NULL while the client is parked */
    TAILQ_ENTRY(proxy_client) in_tier;
    uint64_t active_ns; /* when it last moved or was woken */
    bool is_woken, is_detached;
};

/* The client starts parked. Does nothing if it is attached already. */
chorale_status proxy_attach(enum proxy_kind kind, const struct device *device,
                            proxy_callback *progress, void *context, struct proxy_client *client);

/* Waits for this client's callback if it is running, and for no other. Neither this function nor
 * the next does anything to a client that is not attached. */
void proxy_detach(struct proxy_client *client);

/* Has the callback called again soon. Any thread may call this, and it never waits for a
 * callback. */
void proxy_wake(struct proxy_client *client);

#endif
