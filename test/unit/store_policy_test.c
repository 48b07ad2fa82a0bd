/* Copies with plain and with streaming stores, as the store policy alternates between them. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "collectives/cpu/store_policy.h"

enum { MAX_BYTES = 20000, POISON = 0xa5 };

static _Alignas(128) char slot[MAX_BYTES + 1];
static char source[MAX_BYTES + 16];

Test(policy, copies_any_size_and_alignment_with_either_kind_of_store)
{
    unsigned seed = 1, streamed = 0, plain = 0;
    struct store_policy policy = {.slots = 4};
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (char)rand_r(&seed);
    for (int round = 0; round < 2000; round++) {
        size_t bytes = MAX_BYTES / 2 + (size_t)rand_r(&seed) % (MAX_BYTES / 2);
        const char *from = source + round % 16;
        ++*(store_policy_streams(&policy, bytes) ? &streamed : &plain);
        memset(slot, POISON, sizeof slot);
        store_policy_copy(&policy, slot, from, bytes, true);
        cr_assert(memcmp(slot, from, bytes) == 0 && slot[bytes] == (char)POISON);
    }
    cr_assert_gt(plain, 0);
#ifdef __x86_64__
    cr_assert_gt(streamed, 0);
#endif
}
