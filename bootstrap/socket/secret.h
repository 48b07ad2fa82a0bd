/* A job's secret never leaves a process through the library, except in the id that the caller is
 * given. What travels is made from it with HMAC-SHA-256, under a label for each use. */
#ifndef BOOTSTRAP_SOCKET_SECRET_H
#define BOOTSTRAP_SOCKET_SECRET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/sha256.h"

#define SECRET_HINT "set CHORALE_SECRET to the same random text on every rank"

struct secret {
    unsigned char bytes[16];
};

/* All zeros stand for none. */
bool secret_is_none(const struct secret *secret);

/* Random, public, and used once. */
struct nonce {
    unsigned char bytes[16];
};

enum secret_label {
    LABEL_HELLO, /* the three steps of handshake.h */
    LABEL_CHALLENGE,
    LABEL_RESPONSE,
    LABEL_DERIVED,
    LABEL_FINGERPRINT,
    LABEL_MESSAGE,
};

#define MAX_SIGNED_BYTES 64

struct sha256_digest secret_sign(const struct secret *secret, enum secret_label label,
                                 const void *data, size_t bytes);

/* Takes the same time wherever they differ. */
bool signatures_match(struct sha256_digest a, struct sha256_digest b);

struct secret secret_from_digest(struct sha256_digest digest);

/* The secret of a job that is made from another. It tells nothing about the parent's. */
struct secret secret_derive(const struct secret *parent, const struct nonce *nonce);

/* Tells one job from another, and may be shown to anyone. */
uint64_t secret_fingerprint(const struct secret *secret);

#endif
