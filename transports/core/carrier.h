/* A front's carrier, as a communicator and its splits keep it. */
#ifndef TRANSPORTS_CORE_CARRIER_H
#define TRANSPORTS_CORE_CARRIER_H

#include <chorale/front.h>

/* Zeroed, there is none. */
struct carrier_ref {
    chorale_carrier carrier;
    int address; /* this rank's, with the carrier */
    char obstacle[256];
};

#endif
