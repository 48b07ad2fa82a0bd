/* SHA-256 and HMAC against the published vectors: FIPS 180-2, appendix B, and RFC 4231, section
 * 4. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "lib/sha256.h"

static void expect_digest(struct sha256_digest digest, const char *expected)
{
    char hex[2 * sizeof digest.bytes + 1];
    for (size_t i = 0; i < sizeof digest.bytes; i++)
        sprintf(hex + 2 * i, "%02x", digest.bytes[i]);
    cr_expect(strncmp(hex, expected, strlen(expected)) == 0, "%s is not %s", hex, expected);
}

Test(sha256, gives_the_digests_of_fips_180)
{
    static const char two_blocks[] = "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";
    static char million[1000000];
    memset(million, 'a', sizeof million);
    expect_digest(sha256("abc", 3),
                  "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    expect_digest(sha256(two_blocks, strlen(two_blocks)),
                  "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
    expect_digest(sha256(million, sizeof million),
                  "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

struct text {
    char bytes[132];
};

static struct text repeat(int byte, size_t count)
{
    struct text text = {0};
    memset(text.bytes, byte, count);
    return text;
}

static void expect_mac(const char *key, const char *data, const char *expected)
{
    expect_digest(hmac_sha256(key, strlen(key), data, strlen(data)), expected);
}

Test(sha256, gives_the_macs_of_rfc_4231)
{
    char ascending[26] = "";
    for (char i = 0; i < 25; i++)
        ascending[(size_t)i] = (char)(i + 1);
    expect_mac(repeat(0x0b, 20).bytes, "Hi There",
               "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7");
    expect_mac("Jefe", "what do ya want for nothing?",
               "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    expect_mac(repeat(0xaa, 20).bytes, repeat(0xdd, 50).bytes,
               "773ea91e36800e46854db8ebd09181a72959098b3ef8c122d9635514ced565fe");
    expect_mac(ascending, repeat(0xcd, 50).bytes,
               "82558a389a443c0ea4cc819899f2083a85f0faa3e578f8077a2e3ff46729665b");
    expect_mac(repeat(0x0c, 20).bytes, "Test With Truncation", "a3b6167473100ee06e0c796c2955552b");
    expect_mac(repeat(0xaa, 131).bytes, "Test Using Larger Than Block-Size Key - Hash Key First",
               "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54");
    expect_mac(repeat(0xaa, 131).bytes,
               "This is a test using a larger than block-size key and a larger than block-size "
               "data. The key needs to be hashed before being used by the HMAC algorithm.",
               "9b09ffa71b942fcb27635fbcd5b0e944bfdc63644f0713938a7f51535c3a35e2");
}
