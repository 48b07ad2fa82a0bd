#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "collectives/cpu/store_policy.h"

enum { MOST_BYTES = 20000, POISON = 0xa5 };

static _Alignas(128) char slot[MOST_BYTES + 1];
static char source[MOST_BYTES + 16];

Test(store_policy, delivers_any_size_and_alignment_either_way)
{
    unsigned seed = 1, streamed = 0, plain = 0;
    struct store_policy store_policy = {.slots = 4};
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (char)rand_r(&seed);
    for (int round = 0; round < 2000; round++) {
        size_t bytes = MOST_BYTES / 2 + (size_t)rand_r(&seed) % (MOST_BYTES / 2);
        const char *from = source + round % 16;
        ++*(store_policy_streams(&store_policy, bytes) ? &streamed : &plain);
        memset(slot, POISON, sizeof slot);
        store_policy_deliver(&store_policy, slot, from, bytes, true);
        cr_assert(memcmp(slot, from, bytes) == 0 && slot[bytes] == (char)POISON);
    }
    cr_assert_gt(plain, 0);
#ifdef __x86_64__
    cr_assert_gt(streamed, 0);
#endif
}
