/* The control thread answers peers without the application's help: it carries failures and
 * inquiries, hands out descriptors, and takes in connections for the transports. */
#ifndef BOOTSTRAP_CONTROL_CONTROL_H
#define BOOTSTRAP_CONTROL_CONTROL_H

#include "bootstrap/control/call_check.h"
#include "bootstrap/socket/listener.h"

/* Takes over the listener. *out may be set, and must then be stopped, even on failure. */
chorale_status control_start(struct job *job, struct listener *listener, struct control **out);
void control_stop(struct control *control);

/* Enough for a check, unless a rank is stopped. */
#define CHECK_NS (500 * MILLISECOND)

/* Has this rank's calls compared with those that the others have made so far, which fails the job
 * if they differ. It waits only for their control threads, and gives up at the deadline. */
void control_check_calls(struct control *control, uint64_t deadline_ns);

/* Leaves the ring early, so that no later failure of this rank reaches the others. */
void control_say_goodbye(struct control *control);

/* Tells the rank on that side that this one is going on without it. */
void control_drop_neighbour(struct control *control, enum ring_side side);

/* Offers `fd` to the ranks of this host, until the next call. -1 offers nothing. */
void control_publish(struct control *control, int fd);

/* Gets a copy of the descriptor that `peer` has published. */
chorale_status control_fetch(const struct job *job, uint32_t peer, int *fd);

/* Has the thread hand each connection of a purpose to `take`, which then owns it and must not
 * block. With NULL they are dropped again, and none is being handed over. */
typedef void control_handler(void *context, const struct hello *hello, int fd);
void control_set_handler(struct control *control, enum service service, control_handler *take,
                         void *context);

/* With a zeroed one it stops, and none is running. */
void control_set_call_check(struct control *control, struct call_check call_check);

/* Has the thread call `tick` ten times a second. With NULL it stops, and none is running. */
void control_set_tick(struct control *control, void (*tick)(void *), void *context);

#endif
