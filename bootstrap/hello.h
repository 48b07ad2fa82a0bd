/* Every connection opens the same way:
 *
 *   H1 The dialler sends a hello to each of the listener's addresses at once.
 *   H2 A listener that holds the secret, and is the one meant, answers with one byte.
 *   H3 The dialler confirms the first answer with one byte, and closes the other sockets.
 *
 * H1 and H2 prove reach, so a dead interface or an address that two hosts share costs no time.
 * H3 keeps a listener from admitting one dialler twice. */
#ifndef BOOTSTRAP_HELLO_H
#define BOOTSTRAP_HELLO_H

#include <stdbool.h>
#include <stdint.h>

#include "bootstrap/secret.h"

#define HELLO_ACCEPTED 0x06
#define HELLO_TO_ROOT UINT32_MAX

enum purpose {
    PURPOSE_JOIN,   /* to the root: take part in start-up */
    PURPOSE_WATCH,  /* pass failures along, and notice death */
    PURPOSE_ASK,    /* learn whom the rank is waiting for */
    PURPOSE_FETCH,  /* over the Unix socket: take the published descriptor */
    PURPOSE_LINK,   /* make a posted link to the listener's rank */
    PURPOSE_SHARE,  /* over the Unix socket: have the listener's rank map registered memory */
    PURPOSE_MEET,   /* get the invitation to a meeting of the job's ranks */
    PURPOSE_MAIL,   /* send letters */
    PURPOSE_PARCEL, /* over the Unix socket: send letters with descriptors */
    PURPOSE_TIE,    /* make a posted link for channels */
    PURPOSE_COUNT
};

/* These pass descriptors. */
static inline bool purpose_needs_unix_socket(uint32_t purpose)
{
    return purpose == PURPOSE_FETCH || purpose == PURPOSE_SHARE || purpose == PURPOSE_PARCEL;
}

struct hello {
    struct secret secret;
    uint32_t from, to; /* ranks */
    uint32_t purpose;
    uint32_t topic; /* what the purpose's taker may tell its callers by */
};

#endif
