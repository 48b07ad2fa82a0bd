/* For libraries that put another interface in front of Chorale, such as its MPI one. */
#ifndef CHORALE_FRONT_H
#define CHORALE_FRONT_H

#include <stdint.h>

#include "chorale.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Copies `message` into the calling thread's chorale_last_error(), and returns `status`. */
chorale_status chorale_error_set(chorale_status status, const char *message);

/* Whether `config`, which may be NULL, or else CHORALE_TRANSPORT names this transport. */
int chorale_config_names_transport(const chorale_config *config, const char *name);

/* Tagged messages of host memory, on which the `mpi` transport runs. Peers are numbered as in the
 * communicator that is made with the carrier, and messages with one sender and tag keep their
 * order. Any thread may call the functions, for as long as that communicator or a split of it
 * lives. None may wait, and a failure is described with chorale_error_set(). */
typedef struct chorale_carrier {
    size_t size; /* of this struct, so that it can grow */
    const char
        *obstacle; /* if not NULL, why the carrier cannot be used; the rest is then ignored */
    void *context;
    int largest_tag;

    /* These start a transfer and give it a ticket. A send that `confirms` is not over until it has
     * met its receive. A receive may be from CHORALE_ANY_PEER. */
    chorale_status (*send)(void *context, const void *buffer, size_t bytes, int peer, int tag,
                           int confirms, uint64_t *ticket);
    chorale_status (*receive)(void *context, void *buffer, size_t bytes, int peer, int tag,
                              uint64_t *ticket);

    /* Returns CHORALE_IN_PROGRESS, or else ends the ticket. */
    chorale_status (*test)(void *context, uint64_t *ticket);

    /* Ends the ticket. Returns CHORALE_IN_PROGRESS if its buffer may still be used. */
    chorale_status (*cancel)(void *context, uint64_t *ticket, int is_receive);
} chorale_carrier;

#define CHORALE_ANY_PEER (-1)

/* As chorale_comm_init_id(). `carrier` is copied, and may be NULL. */
chorale_status chorale_comm_init_carried(const chorale_id *id, int rank, int size,
                                         const chorale_config *config,
                                         const chorale_carrier *carrier, chorale_comm **comm);

#ifdef __cplusplus
}
#endif

#endif
