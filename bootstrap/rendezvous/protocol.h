/* A rendezvous is a few rounds of allgather through a server thread, which lives in the process
 * that made the id. Ranks that know nothing else of each other start a job with one.
 *
 * In each round every rank sends the server a `struct round_header` and its bytes. When all have,
 * the server answers each with a header and everyone's bytes, in rank order. A header whose status
 * is not CHORALE_OK carries a message instead, and ends the rendezvous for all; so does a rank that
 * hangs up, or stays silent past the shortest timeout. Three fields have second uses:
 *
 * - The server's CHORALE_IN_PROGRESS is only a notice: `size` is the rank in its own process.
 * - If a rank has ended the rendezvous, the `size` of the server's last header is its status.
 * - A rank that ends it over another's fault sets `is_last`, and its message is passed on as is.
 *
 * In a large job the ranks form a tree below the server, in the order in which they arrive, so that
 * no process has more than CHORALE_STARTUP_FANOUT children. A rank with children runs a relay.
 *
 *   T1 A rank first offers the server the address of a listener. The server answers with its
 *      placement: its parent, and whether it is to be a relay.
 *   T2 If the parent is a relay, the rank connects to it and waits to be accepted. It then tells the
 *      server, and closes that connection. So its death, or another's, is noticed throughout.
 *   T3 A relay passes up each child's messages and hang-up, and passes down what its parent sends.
 *   T4 Before the server names the ranks that are late, it pings the relays. One that does not
 *      answer is named in place of the ranks below it. */
#ifndef BOOTSTRAP_RENDEZVOUS_PROTOCOL_H
#define BOOTSTRAP_RENDEZVOUS_PROTOCOL_H

#include "bootstrap/socket/handshake.h"
#include "bootstrap/socket/listen_address.h"

#define MAX_ROUND_BYTES 1024

/* What a chorale_id holds. */
struct unique_id {
    uint64_t magic;
    struct secret secret;
    struct listen_address server;
};

#define UNIQUE_ID_MAGIC 0x31454c41524f4843u /* "CHORALE1" */

static inline bool unique_id_is_valid(const struct unique_id *id)
{
    return id->magic == UNIQUE_ID_MAGIC && id->server.endpoint_count <= MAX_ENDPOINTS;
}

/* An id as it travels between ranks that share a secret already. */
struct derived_id {
    struct nonce nonce; /* from which they derive the new secret */
    struct listen_address server;
};

static inline struct unique_id unique_id_from(const struct derived_id *id,
                                              const struct secret *shared)
{
    return (struct unique_id){UNIQUE_ID_MAGIC, secret_derive(shared, &id->nonce), id->server};
}

static inline bool derived_id_is_valid(const struct derived_id *id)
{
    return id->server.endpoint_count && id->server.endpoint_count <= MAX_ENDPOINTS;
}

/* Its layout is the same in every version, so that a difference in versions can be reported. */
struct round_header {
    uint32_t status;
    uint32_t bytes; /* from each rank */
    uint32_t version;
    uint32_t size;
    uint32_t is_last;
    uint32_t process;
    uint64_t timeout_ns;
};

/* The statuses of the tree's headers. */
enum {
    ROUND_OFFER = 0x100, /* T1, with a struct listen_address */
    ROUND_PLACEMENT,     /* T1, with a struct placement */
    ROUND_ATTACHED,      /* T2 */
    ROUND_RELAYED,       /* T3: the next header is from the rank in `size` */
    ROUND_HANG_UP,       /* T3 */
    ROUND_PING,          /* T4, both ways */
};

struct placement {
    struct listen_address parent;
    uint32_t parent_rank;
    uint32_t depth; /* 0 if the server is the parent */
    uint32_t is_relay;
};

/* For a message that has begun to arrive, or for a child to take an answer. */
#define ROUND_TRANSFER_NS (30 * SECOND)

/* Its tag is 1 if the rank is a relay. */
static inline struct hello rendezvous_hello(const struct secret *secret, uint32_t rank)
{
    return (struct hello){.secret = *secret, .from = rank};
}

#endif
