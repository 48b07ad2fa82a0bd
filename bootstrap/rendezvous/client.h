/* Start-up is a meeting: a few rounds of allgather through a root thread, which lives in the
 * process that made the id.
 *
 * In each round every member sends the root a `struct speech` and its bytes. When all have, the
 * root answers each with a speech and everyone's bytes, in rank order. A speech whose status is not
 * CHORALE_OK carries a message instead, and ends the meeting for all; so does a member that hangs
 * up or stays silent past the shortest timeout. The exception is the root's CHORALE_IN_PROGRESS,
 * whose `size` is the rank in its own process. If a member has ended the meeting, the `size` of the
 * root's last speech is that member's status. A member that ends it over
 * another's fault sets `is_last`, and its message is passed on as it is. */
#ifndef BOOTSTRAP_RENDEZVOUS_CLIENT_H
#define BOOTSTRAP_RENDEZVOUS_CLIENT_H

#include "bootstrap/socket/handshake.h"
#include "bootstrap/socket/listen_address.h"
#include "bootstrap/socket/socket.h"
#include "lib/settings.h"

#define MAX_ROUND_BYTES 1024

/* What a chorale_id holds. */
struct unique_id {
    uint64_t magic;
    struct secret secret;
    struct listen_address root;
};

#define UNIQUE_ID_MAGIC 0x31454c41524f4843u /* "CHORALE1" */

static inline bool unique_id_is_valid(const struct unique_id *unique_id)
{
    return unique_id->magic == UNIQUE_ID_MAGIC && unique_id->root.endpoint_count <= MAX_ENDPOINTS;
}

/* An invitation as it travels between ranks that share a secret already. */
struct derived_id {
    struct nonce nonce; /* from which they derive the new secret */
    struct listen_address root;
};

static inline struct unique_id unique_id_from(const struct derived_id *derived_id,
                                              const struct secret *shared)
{
    return (struct unique_id){UNIQUE_ID_MAGIC, secret_derive(shared, &derived_id->nonce),
                              derived_id->root};
}

static inline bool derived_id_is_valid(const struct derived_id *derived_id)
{
    return derived_id->root.endpoint_count && derived_id->root.endpoint_count <= MAX_ENDPOINTS;
}

/* Its layout is the same in every version, so that a difference in versions can be reported. */
struct round_header {
    uint32_t status;
    uint32_t bytes; /* from each member */
    uint32_t version;
    uint32_t size;
    uint32_t is_last;
    uint32_t process;
    uint64_t timeout_ns;
};

/* Starts a root, which ends by itself. */
chorale_status rendezvous_server_start(const struct settings *settings,
                                       struct unique_id *unique_id);

/* The same for those who hold `shared`. If a member gives CHORALE_ERR_ARGUMENT, it stays at least
 * `refusal_linger_ns` to tell those that have yet to come. */
chorale_status rendezvous_server_start_derived(const struct settings *settings,
                                               const struct secret *shared,
                                               uint64_t refusal_linger_ns,
                                               struct derived_id *derived_id);

/* The same for an invitation that is already filled in. */
chorale_status rendezvous_server_start_at(const struct settings *settings,
                                          struct unique_id *unique_id);

/* A member's side. */
struct rendezvous {
    int fd;
    struct secret secret;
    uint32_t size;
    uint64_t timeout_ns;
    uint64_t later_timeout_ns;      /* after the first round; 0 for the same */
    char server_name[24];           /* "rank 3, ", once that is known */
    int cancel_fds[MAX_CANCEL_FDS]; /* a readable one ends any wait with CHORALE_ERR_ABORTED */

    /* Is called regularly until the first round is over, and may fail that. May be NULL. */
    chorale_status (*watch)(void *context);
    void *watch_context;

    bool has_watch_failed;
    bool has_refused_member; /* it has ended because one gave CHORALE_ERR_ARGUMENT */
    bool is_in_doubt;        /* this member has spoken in the last round, and had no answer */
};

/* The caller has filled in all of the meeting but its `fd` and `secret`. */
chorale_status rendezvous_join(const struct unique_id *unique_id, uint32_t rank,
                               struct rendezvous *rendezvous);

/* With no bytes, a barrier. */
chorale_status rendezvous_allgather(struct rendezvous *rendezvous, const void *mine, uint32_t bytes,
                                    void *all);

/* The last round, a barrier. */
chorale_status rendezvous_finish(struct rendezvous *rendezvous);

/* The last two rounds of a meeting that leads to others. A member that `hosts` one starts its root.
 * Each gets the invitation of the member `host`, unless `next` is NULL. */
chorale_status rendezvous_hand_over(struct rendezvous *rendezvous, const struct settings *settings,
                                    bool hosts, uint32_t host, struct unique_id *next);

/* Describes a wait that has been cancelled. */
chorale_status rendezvous_give_up(void);

/* Leaves, telling the others chorale_last_error(). It keeps that and returns `status`, unless it
 * hears of an earlier cause. Does nothing after the end. */
chorale_status rendezvous_quit(struct rendezvous *rendezvous, chorale_status status);

#endif
