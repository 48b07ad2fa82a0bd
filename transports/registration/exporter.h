/* The side of protocol.h that owns the memory. */
#ifndef TRANSPORTS_REGISTRATION_EXPORTER_H
#define TRANSPORTS_REGISTRATION_EXPORTER_H

#include "transports/registration/protocol.h"

/* What an exporter asks of its registry, from a worker thread. */
struct export_source {
    void *context;

    /* The key that is in a window now, or CHORALE_NO_KEY. */
    uint32_t (*key_in)(void *context, uint32_t window);

    /* As in ipc_ops. It also fails if the key has been withdrawn. */
    chorale_status (*export)(void *context, uint32_t key, struct mem_handle *handle, int *fds);

    /* Once for each peer, by its index in the set. */
    void (*on_reply)(void *context, uint32_t key, uint32_t index, const struct import_reply *reply);
};

struct exporter;

/* The set must outlive the exporter. */
chorale_status exporter_open(const struct peer_set *set, struct export_source source,
                             struct exporter **out);

/* NULL is accepted. */
void exporter_close(struct exporter *exporter);

/* Has the peers catch up with a window whose key has changed. It never waits. After a failure, they
 * do so with the next window. */
chorale_status exporter_post(struct exporter *exporter, uint32_t window);

#endif
