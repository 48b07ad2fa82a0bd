/* The proxy thread drives a network while no caller does. For a GPU rank that is always, and it
 * also posts the kernels' notices. For a CPU rank it stands by between calls, so that peers get
 * their links and their answers. It makes no CUDA call, because one could stall behind the
 * application's. */
#ifndef TRANSPORTS_CORE_PROXY_H
#define TRANSPORTS_CORE_PROXY_H

#include <semaphore.h>

#include "transports/core/net.h"

struct proxy {
    struct net *net;
    const struct device *device;
    pthread_t thread;
    atomic_bool is_running;
    sem_t alarm;

    pthread_mutex_t helm;  /* held by whoever drives */
    atomic_bool is_wanted; /* by a caller, now or since the proxy last looked */
    bool is_barred;        /* under the helm */
    _Atomic(struct chorale_fifo_host *) fifo;
    struct chorale_fifo fifo_memory;
};

void proxy_init(struct net *net, const struct device *device, struct proxy *proxy);
chorale_status proxy_start(struct proxy *proxy);
void proxy_close(struct proxy *proxy);

/* Ends a nap. Any thread may call it. */
void proxy_wake(struct proxy *proxy);

/* Between these two, the calling thread drives. */
void proxy_relieve(struct proxy *proxy);
void proxy_resume(struct proxy *proxy, bool may_drive);

chorale_status proxy_open_fifo(struct proxy *proxy, uint64_t first_ticket,
                               struct chorale_fifo *fifo);

/* For whoever drives. Returns whether it has posted any notice. */
bool proxy_drain_fifo(struct proxy *proxy);

#endif
