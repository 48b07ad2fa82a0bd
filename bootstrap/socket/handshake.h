/* Every connection opens with a challenge and response, in which each end proves to the other that
 * it holds the secret:
 *
 *   H1 The dialler sends a hello, with a nonce, to each of the listener's addresses at once.
 *   H2 The listener checks its signature and that it is the one meant. It answers with a challenge,
 *      which has a nonce of its own.
 *   H3 The dialler checks the challenge's signature, responds to the first good one with a last
 *      signature, and closes the other sockets. The listener checks it, and admits the dialler.
 *
 * Each signature covers its step and the transcript so far, so none is of use in another step or
 * connection. A hello can be replayed, so it earns only an answer. H1 and H2 also prove reach, so
 * a dead interface or an address that two hosts share costs no time.
 *
 * Where there is no secret, the steps run only over a Unix socket, and each end first has the
 * kernel confirm that the other is the same user. */
#ifndef BOOTSTRAP_SOCKET_HANDSHAKE_H
#define BOOTSTRAP_SOCKET_HANDSHAKE_H

#include <stdbool.h>
#include <stdint.h>

#include "bootstrap/socket/secret.h"

#define HELLO_TO_SERVER UINT32_MAX

enum service {
    SERVICE_JOIN,    /* to the root: take part in start-up */
    SERVICE_WATCH,   /* pass failures along, and notice death */
    SERVICE_ASK,     /* learn whom the rank is waiting for */
    SERVICE_FETCH,   /* over the Unix socket: take the published descriptor */
    SERVICE_LINK,    /* make a posted link to the listener's rank */
    SERVICE_SHARE,   /* over the Unix socket: have the listener's rank map registered memory */
    SERVICE_MEET,    /* get the invitation to a meeting of the job's ranks */
    SERVICE_MESSAGE, /* send letters */
    SERVICE_PARCEL,  /* over the Unix socket: send letters with descriptors */
    SERVICE_RELAY,   /* make a posted link for channels */
    SERVICE_COUNT
};

/* These pass descriptors. */
static inline bool service_needs_unix_socket(uint32_t service)
{
    return service == SERVICE_FETCH || service == SERVICE_SHARE || service == SERVICE_PARCEL;
}

struct hello {
    struct secret secret; /* which is not sent */
    uint32_t from, to;    /* ranks */
    uint32_t service;
    uint32_t tag; /* what the purpose's taker may tell its callers by */
};

struct transcript {
    struct introduction {
        uint32_t from, to, service, tag;
        struct nonce nonce;
    } initiator;
    struct nonce listener; /* zero in H1 */
};

struct signed_hello {
    struct introduction initiator;
    struct sha256_digest signature;
};

struct challenge {
    struct nonce nonce;
    struct sha256_digest signature;
};

static inline struct sha256_digest transcript_sign(const struct transcript *transcript,
                                                   const struct secret *secret,
                                                   enum secret_label step)
{
    return secret_sign(secret, step, transcript, sizeof *transcript);
}

#endif
