#include "lib/sha256.h"

#include <endian.h>
#include <stdint.h>
#include <string.h>

#include "lib/base.h"

#define BLOCK_BYTES 64

/* The names of variables are those of FIPS 180-4, section 6.2. */
struct hash {
    uint32_t h[8];
    uint64_t bytes; /* so far; those past the last whole block are in `block` */
    unsigned char block[BLOCK_BYTES];
};

static const struct hash initial = {.h = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                          0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};

static const uint32_t k[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

static uint32_t rotr(uint32_t x, unsigned n)
{
    return x >> n | x << (32 - n);
}

static void compress(struct hash *hash)
{
    uint32_t w[64];
    memcpy(w, hash->block, BLOCK_BYTES);
    for (size_t t = 0; t < 16; t++)
        w[t] = be32toh(w[t]);
    for (size_t t = 16; t < 64; t++)
        w[t] = (rotr(w[t - 2], 17) ^ rotr(w[t - 2], 19) ^ w[t - 2] >> 10) + w[t - 7] +
               (rotr(w[t - 15], 7) ^ rotr(w[t - 15], 18) ^ w[t - 15] >> 3) + w[t - 16];

    uint32_t a = hash->h[0], b = hash->h[1], c = hash->h[2], d = hash->h[3];
    uint32_t e = hash->h[4], f = hash->h[5], g = hash->h[6], h = hash->h[7];
#pragma GCC unroll 8
    for (size_t t = 0; t < 64; t++) {
        uint32_t t1 =
            h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) + k[t] + w[t];
        uint32_t t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
        h = g, g = f, f = e, e = d + t1;
        d = c, c = b, b = a, a = t1 + t2;
    }
    const uint32_t sums[] = {a, b, c, d, e, f, g, h};
    for (size_t i = 0; i < 8; i++)
        hash->h[i] += sums[i];
}

static void update(struct hash *hash, const void *data, size_t bytes)
{
    for (size_t done = 0, taken; done < bytes; done += taken) {
        size_t used = hash->bytes % BLOCK_BYTES;
        taken = min_u64(bytes - done, BLOCK_BYTES - used);
        memcpy(hash->block + used, (const char *)data + done, taken);
        hash->bytes += taken;
        if (used + taken == BLOCK_BYTES)
            compress(hash);
    }
}

static struct sha256_digest finish(struct hash *hash)
{
    uint64_t bits = htobe64(8 * hash->bytes);
    static const unsigned char padding[BLOCK_BYTES] = {0x80};
    update(hash, padding,
           1 + (2 * BLOCK_BYTES - sizeof bits - 1 - hash->bytes % BLOCK_BYTES) % BLOCK_BYTES);
    update(hash, &bits, sizeof bits);

    struct sha256_digest digest;
    for (size_t i = 0; i < 8; i++)
        hash->h[i] = htobe32(hash->h[i]);
    memcpy(digest.bytes, hash->h, sizeof digest.bytes);
    return digest;
}

struct sha256_digest sha256(const void *data, size_t bytes)
{
    struct hash hash = initial;
    update(&hash, data, bytes);
    return finish(&hash);
}

static struct sha256_digest hash_after_key(const unsigned char key[BLOCK_BYTES], unsigned char pad,
                                           const void *data, size_t bytes)
{
    struct hash hash = initial;
    unsigned char padded[BLOCK_BYTES];
    for (size_t i = 0; i < BLOCK_BYTES; i++)
        padded[i] = key[i] ^ pad;
    update(&hash, padded, sizeof padded);
    update(&hash, data, bytes);
    return finish(&hash);
}

struct sha256_digest hmac_sha256(const void *key, size_t key_bytes, const void *data, size_t bytes)
{
    unsigned char block[BLOCK_BYTES] = {0};
    if (key_bytes > BLOCK_BYTES)
        memcpy(block, sha256(key, key_bytes).bytes, sizeof(struct sha256_digest));
    else
        memcpy(block, key, key_bytes);
    struct sha256_digest inner = hash_after_key(block, 0x36, data, bytes);
    return hash_after_key(block, 0x5c, inner.bytes, sizeof inner.bytes);
}
