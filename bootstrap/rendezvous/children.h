/* The connections from a rendezvous server or a relay to the ranks directly below it. */
#ifndef BOOTSTRAP_RENDEZVOUS_CHILDREN_H
#define BOOTSTRAP_RENDEZVOUS_CHILDREN_H

#include "bootstrap/rendezvous/protocol.h"
#include "bootstrap/socket/socket.h"
#include "lib/clock.h"
#include "lib/status.h"

enum child_role {
    CHILD_RANK = 1,
    CHILD_RELAY = 2,
    CHILD_MOVING = 4, /* T2: it is on its way to a relay */
    CHILD_LOCAL = 8,  /* in this process */
};

#define ATTACHED_CHILDREN (CHILD_RANK | CHILD_RELAY | CHILD_LOCAL)
#define ALL_CHILDREN (ATTACHED_CHILDREN | CHILD_MOVING)

/* Starts zeroed. */
struct children {
    struct child {
        int fd; /* -1 in an entry that is free */
        uint32_t rank;
        enum child_role role;
        bool is_readable;
    } * entries;
    struct pollfd *polls;
    uint32_t count, capacity;
};

/* Takes over `fd`, even on failure. */
chorale_status children_add(struct children *children, int fd, uint32_t rank, enum child_role role);

/* Closes all connections. The struct is then empty. */
void children_close(struct children *children);

uint32_t children_count(const struct children *children, unsigned roles);

/* As socket_poll(), for the children and two descriptors of the caller's, which may be negative. */
bool children_poll(struct children *children, struct pollfd own[2], uint64_t deadline_ns);

/* What a rank sends up, laid out as a relay passes it on. */
struct round_message {
    struct round_header relayed; /* its `size` is the rank */
    struct round_header header;
    char data[MAX_ROUND_BYTES];
};

/* Describes the failure that a rank has sent, as its peers are to hear of it. */
chorale_status round_describe_failure(const struct round_message *message);

/* If the connection has ended or is broken, this closes it and gives ROUND_HANG_UP. */
void child_receive(struct child *child, struct round_message *message);

/* Sends to the children with these roles. A local one comes last, because it may then end the
 * process. A child that does not take the bytes in time is next read as having hung up. */
void children_send(const struct children *children, unsigned roles,
                   const struct round_header *header, const void *data, size_t bytes);

/* Sends a header with this failure and `size`, and the reason. It does not wait. */
void child_send_failure(int fd, chorale_status status, uint32_t size, const char *reason);
void children_send_failure(const struct children *children, chorale_status status, uint32_t size,
                           const char *reason);

#endif
