/* The devices' asynchronous events. Whoever drives the network reads them, at each tick of a coarse
 * clock, and before it acts on an error, which an event often explains. */
#ifndef TRANSPORTS_IB_EVENTS_H
#define TRANSPORTS_IB_EVENTS_H

#include "transports/ib/conn.h"

/* Acts on the events that have come. Does not block, and may change chorale_last_error(). */
void events_read(struct rail_set *set);

/* If a tick is due, advances the transport's clock and reads the events. */
void events_tick(struct rail_set *set);

#endif
