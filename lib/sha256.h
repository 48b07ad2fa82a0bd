/* SHA-256 (FIPS 180-4) and HMAC (RFC 2104). They are here because the library links only the C
 * runtime. */
#ifndef LIB_SHA256_H
#define LIB_SHA256_H

#include <stddef.h>

struct sha256_digest {
    unsigned char bytes[32];
};

struct sha256_digest sha256(const void *data, size_t bytes);
struct sha256_digest hmac_sha256(const void *key, size_t key_bytes, const void *data, size_t bytes);

#endif
