/* Giving up queue pairs and rails. conn.h gives the protocol. Where a function takes a status,
 * chorale_last_error() has the cause. */
#ifndef TRANSPORTS_IB_FAILOVER_H
#define TRANSPORTS_IB_FAILOVER_H

#include "transports/ib/conn.h"

/* The end of F1. */
void failover_pass_trial(struct rail_set *set, struct ib_conn *ib_conn, uint32_t rail_index);

/* Whether the connection has a queue pair besides this one, on a port that is up. */
bool failover_has_other_rail(struct rail_set *set, const struct ib_conn *ib_conn,
                             uint32_t rail_index);

/* F2, unless the queue pair is retired already. If it was the last, the link breaks. */
void failover_retire(struct rail_set *set, struct ib_conn *ib_conn, uint32_t rail_index,
                     chorale_status status);

/* Retires all queue pairs of a rail, and makes no more there. */
void failover_fail_rail(struct rail_set *set, uint32_t rail_index, chorale_status status);

/* Retires those queue pairs of a port that is down whose links have another rail. The others go on
 * retrying, since the port may come back. */
void failover_leave_port(struct rail_set *set, uint32_t rail_index);

/* Advances F3. Returns true if a report is due, which the caller must then send. */
bool failover_take_report(struct rail_set *set, struct ib_conn *ib_conn, uint32_t rail_index,
                          struct report *report);

/* Takes the peer's report. Returns false if it is impossible. */
bool failover_accept_report(struct rail_set *set, struct ib_conn *ib_conn,
                            const struct report *report);

#endif
