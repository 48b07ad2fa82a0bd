/* The processes that one listener exchanges messages with: a sender and a receiver for each, and
 * the decision that one is lost. All of it needs the control lock. */
#ifndef BOOTSTRAP_CONTROL_PEER_H
#define BOOTSTRAP_CONTROL_PEER_H

#include "bootstrap/control/frame.h"
#include "bootstrap/socket/handshake.h"
#include "bootstrap/socket/listen_address.h"
#include "lib/hash_table.h"

/* The way from a rank of this process to another rank of its job. */
struct route {
    struct message_header header; /* its ids and ranks */
    const struct secret *secret;
    const struct listen_address *address;
    bool is_unix;
    bool is_starting; /* the job is, so a connection may be slow to come */
};

struct peer_loss {
    int error; /* 0 for a process whose connection has ended, ECONNREFUSED for one that is gone */
    bool has_only_left_job; /* with ECONNREFUSED. Its last messages may still be on their way */
    bool is_complete;       /* the connection has ended, and all that was sent has been read */
};

/* Keeps a connection to a rank, and reports once if the rank is lost. That ends the watch. */
struct watch {
    void (*on_loss)(struct watch *, const struct peer_loss *);
    struct route route;
    struct peer *peer; /* NULL unless it is active */
    bool was_reset;    /* the rank's connection, as when it has given up on this process */
    LIST_ENTRY(watch) link;
};

enum delivery { DELIVERED, DESTINATION_HAS_LEFT, FORGED };

struct peer_table {
    uint64_t process; /* see listen_address_id() */
    /* Takes over a received message, which is NULL if there was no memory for it. */
    enum delivery (*deliver)(const struct message_header *, struct sha256_digest signature,
                             const struct nonce *, struct message *);
    /* For a message with MESSAGE_MUST_ARRIVE that will not. */
    void (*report_undelivered)(const struct message_header *, int error);

    /* The rest starts zeroed. */
    struct hash_table by_key;
    LIST_HEAD(, peer) peers;
    uint32_t open_senders; /* roughly */
};

/* No watch may be active. */
void peer_table_close(struct peer_table *table);

/* For a hook of the event loop. */
void peer_table_serve(struct peer_table *table, bool is_tick);

/* Takes over a connection with SERVICE_OF_FRAMES, even on failure. */
chorale_status peer_accept(struct peer_table *table, const struct hello *hello, int fd);

/* Takes over the message, even on failure. */
chorale_status peer_send(struct peer_table *table, const struct route *route,
                         struct message *message);

/* The caller has filled in the callback and the route. */
chorale_status peer_watch(struct peer_table *table, struct watch *watch);

/* A watch that is not active is accepted. */
void watch_stop(struct watch *watch);

/* Messages that would be lost if this process ended now. */
struct backlog {
    uint32_t rank;     /* that one of them is for */
    size_t bytes;      /* of all jobs to that rank's process; 0 if there is no backlog */
    uint64_t since_ns; /* when that backlog last moved, or began */
};

#define ANY_SERVICE UINT8_MAX

/* Of the messages of one rank and service. With `route` NULL it looks at all processes, and gives
 * the backlog that has moved last. */
struct backlog peer_find_backlog(const struct peer_table *table, const struct route *route,
                                 uint64_t source, uint8_t service);

/* Whether a message of any job for that service waits behind a full socket. */
bool peer_table_is_backed_up(const struct peer_table *table, uint8_t service);

#endif
