/* A rank's side of protocol.h. */
#ifndef BOOTSTRAP_RENDEZVOUS_CLIENT_H
#define BOOTSTRAP_RENDEZVOUS_CLIENT_H

#include "bootstrap/rendezvous/relay.h"
#include "bootstrap/socket/socket.h"
#include "lib/fault.h"

struct rendezvous {
    int fd; /* -1 once it has ended */
    struct secret secret;
    uint32_t size;
    uint64_t timeout_ns;
    uint64_t later_timeout_ns; /* after the first round; 0 for the same */
    struct rendezvous_parent parent;
    uint32_t depth;                 /* the number of relays between this rank and the server */
    struct rendezvous_relay *relay; /* this rank's, or NULL */
    const atomic_bool *cancel;      /* ends any wait with CHORALE_ERR_ABORTED; may be NULL */

    /* May be NULL. The job's failure ends a wait, unless the last round may have succeeded. */
    const struct fault *fault;

    /* Called regularly until the first round is over, and may fail that round. May be NULL. */
    chorale_status (*check)(void *context);
    void *check_context;
    bool has_check_failed;

    bool has_refused_rank; /* it has ended because a rank gave CHORALE_ERR_ARGUMENT */
    bool is_in_doubt;      /* this rank has sent its part of the last round, and had no answer */
};

/* The caller has filled in all of the rendezvous but its `fd` and `secret`. */
chorale_status rendezvous_join(const struct unique_id *id, uint32_t rank,
                               struct rendezvous *rendezvous);

/* T1 and T2, if the rendezvous is large. It comes before the first round. A rank that leaves this
 * out stays connected to the server. */
chorale_status rendezvous_join_tree(const struct settings *settings, uint32_t rank,
                                    struct rendezvous *rendezvous);

/* With no bytes, a barrier. */
chorale_status rendezvous_allgather(struct rendezvous *rendezvous, const void *mine, uint32_t bytes,
                                    void *all);

/* Between rounds: fails with the reason if the server has ended the rendezvous. */
chorale_status rendezvous_poll(struct rendezvous *rendezvous);

/* The last round, a barrier. */
chorale_status rendezvous_finish(struct rendezvous *rendezvous);

/* Ends it without a word. Does nothing after the end. */
void rendezvous_close(struct rendezvous *rendezvous);

/* Describes a wait that has been cancelled. */
chorale_status rendezvous_cancelled(void);

/* Leaves, sending the others chorale_last_error(). It keeps that and returns `status`, unless it
 * learns of an earlier cause. Does nothing after the end. */
chorale_status rendezvous_quit(struct rendezvous *rendezvous, chorale_status status);

#endif
