/* Every call goes through the calling thread's group. Outside one, it is a group by itself. */
#ifndef COLLECTIVES_COMM_GROUP_H
#define COLLECTIVES_COMM_GROUP_H

#include "collectives/comm/comm.h"

/* The communicator has been built. The group takes over the call's extents, even if it fails. */
chorale_status group_add_call(chorale_comm *comm, const struct call *call);
chorale_status group_add_transfer(chorale_comm *comm, const struct transfer_call *call);

bool group_is_open(void);

/* The open group's end will wait for this communicator's creation. */
void group_add_creation(chorale_comm *comm);

#endif
