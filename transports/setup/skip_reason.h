/* Why a transport was passed over, for some peers or for all. */
#ifndef TRANSPORTS_SETUP_SKIP_REASON_H
#define TRANSPORTS_SETUP_SKIP_REASON_H

#include "lib/status.h"

struct skip_reason {
    char text[MESSAGE_BYTES / 2]; /* empty if it was not */
    bool is_unexpected;           /* the hardware is there, so the user gets a warning */
};

#endif
