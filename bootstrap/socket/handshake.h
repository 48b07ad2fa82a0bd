/* The handshake that opens every connection. Each end proves to the other that it holds a secret:
 *
 *   H1 The initiator sends a hello, with a nonce, to each of the listener's addresses at once.
 *   H2 The listener looks up the secret of the hello's destination, and checks the signature and
 *      that it is the listener that is meant. It answers with a challenge, which has a nonce of its
 *      own. A challenge of all zeros says that the destination has left.
 *   H3 The initiator checks the challenge's signature, responds to the first good one with a last
 *      signature, and closes the other sockets. The listener checks that, and accepts.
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

/* The listener's owner gives meaning to all but the secret and the nonce. */
struct hello {
    struct secret secret; /* not sent */
    uint64_t from, to;
    uint32_t service, tag;
    struct nonce nonce; /* the listener's, once the handshake is over */
};

struct transcript {
    struct introduction {
        uint64_t from, to;
        uint32_t service, tag;
        uint64_t unix_name; /* of the listener that is meant; see struct listen_address */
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
