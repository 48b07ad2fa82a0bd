/* What a rank's control thread tells a peer that is counting the lost ranks, or shrinking. */
#ifndef BOOTSTRAP_CONTROL_REPORT_H
#define BOOTSTRAP_CONTROL_REPORT_H

#include "bootstrap/socket/connect.h"

#define REFUSAL_BYTES 256

/* The ranks on either side of one, counting round. */
enum ring_side { SIDE_BEFORE, SIDE_AFTER, SIDES };

struct report {
    /* The steps are those of census.h. */
    uint8_t saw_end[SIDES];       /* C4 */
    uint8_t may_have_been_silent; /* C5 */
    uint8_t has_dropped_asker, is_in_doubt;

    /* The oldest of its shrinks that wait for ranks to arrive, or zeros. */
    uint8_t awaits_asker;
    uint64_t shrink_hash, refusals_before;

    uint64_t gathered_shrink_hash; /* of the latest to which all have come */
    uint64_t refusals;
    char refusal[REFUSAL_BYTES]; /* describes the latest */
    uint64_t excluded_itself_by; /* the lineage of that one, if its list was at fault in this way */
};

/* The topic, with SERVICE_ASK, of a plain request for one. Topic 0 is the inquiry's. */
#define REPORT_TAG 1

/* A request for a report, for a thread that must not block. */
struct query {
    const struct listen_address *listen_address;
    uint64_t deadline_ns;
    struct connector connector;
    uint32_t connect_tries;
    int fd;
    size_t received;

    bool is_pending;
    int error; /* once it is over: 0, or an errno */
    struct report report;
};

void query_start(const struct listen_address *listen_address, struct hello hello,
                 uint64_t patience_ns, struct query *query);

/* Returns whether it is over. */
bool query_advance(struct query *query);

/* Returns how many it has filled. */
size_t query_fill_polls(const struct query *query, struct pollfd polls[MAX_ENDPOINTS]);

/* A zeroed one is accepted. */
void query_cancel(struct query *query);

/* Blocks until it is over or `deadline_ns` has come, and returns whether it is over. */
bool query_await(struct query *query, uint64_t deadline_ns);

#endif
