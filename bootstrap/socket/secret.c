#include "bootstrap/socket/secret.h"

#include <assert.h>
#include <string.h>

bool secret_is_none(const struct secret *secret)
{
    return memcmp(secret, &(struct secret){0}, sizeof *secret) == 0;
}

struct sha256_digest secret_sign(const struct secret *secret, enum secret_label label,
                                 const void *data, size_t bytes)
{
    assert(bytes <= MAX_SIGNED_BYTES);
    unsigned char message[1 + MAX_SIGNED_BYTES] = {label};
    memcpy(message + 1, data, bytes);
    return hmac_sha256(secret->bytes, sizeof secret->bytes, message, 1 + bytes);
}

bool signatures_match(struct sha256_digest a, struct sha256_digest b)
{
    volatile unsigned char difference = 0;
    for (size_t i = 0; i < sizeof a.bytes; i++)
        difference |= a.bytes[i] ^ b.bytes[i];
    return !difference;
}

struct secret secret_from_digest(struct sha256_digest digest)
{
    struct secret secret;
    memcpy(secret.bytes, digest.bytes, sizeof secret.bytes);
    return secret;
}

struct secret secret_derive(const struct secret *parent, const struct nonce *nonce)
{
    return secret_from_digest(secret_sign(parent, LABEL_DERIVED, nonce, sizeof *nonce));
}

uint64_t secret_fingerprint(const struct secret *secret)
{
    uint64_t fingerprint;
    memcpy(&fingerprint, secret_sign(secret, LABEL_FINGERPRINT, "", 0).bytes, sizeof fingerprint);
    return fingerprint;
}
