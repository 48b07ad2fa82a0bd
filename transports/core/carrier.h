/* A communicator's copy of the carrier: the send and receive callbacks that a front end, such as
 * that for MPI, supplies. Splits inherit the copy. */
#ifndef TRANSPORTS_CORE_CARRIER_H
#define TRANSPORTS_CORE_CARRIER_H

#include <chorale/front.h>

/* A zeroed struct means that there is no carrier. */
struct carrier_ref {
    chorale_carrier carrier;
    int address;      /* this rank's address on the carrier */
    char reason[256]; /* why there is no carrier, if the front end has said */
};

#endif
