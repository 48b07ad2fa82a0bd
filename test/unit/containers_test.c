/* The hash table and the interval tree, against plain arrays. */
#include <criterion/criterion.h>

#include "lib/hash_table.h"
#include "lib/interval_tree.h"
#include "test/harness/random.h"

enum { ENTRIES = 300, STEPS = 20000, ADDRESSES = 200 };

Test(hash_table, holds_what_was_inserted_and_not_removed)
{
    static bool is_present[ENTRIES];
    struct hash_table table = {0};
    uint64_t seed = 1;
    for (int step = 0; step < STEPS; step++) {
        uint64_t i = random_below(&seed, ENTRIES), other = random_below(&seed, ENTRIES);
        if (is_present[i])
            cr_assert_eq(hash_table_remove(&table, i << 12), &is_present[i]);
        else
            cr_assert(hash_table_insert(&table, i << 12, &is_present[i]));
        is_present[i] = !is_present[i];
        cr_assert_eq(hash_table_find(&table, other << 12),
                     is_present[other] ? &is_present[other] : NULL);
    }
    for (uint64_t i = 0; i < ENTRIES; i++)
        cr_assert_eq(hash_table_remove(&table, i << 12), is_present[i] ? &is_present[i] : NULL);
    cr_assert_null(table.entries);
}

static struct entry {
    struct interval interval;
    int inserted_at; /* 0 if it is not in the tree */
} entries[ENTRIES];

static const struct interval *find_by_scan(uintptr_t latest_start, uintptr_t earliest_end)
{
    const struct entry *last = NULL;
    for (const struct entry *each = entries; each < entries + ENTRIES; each++) {
        uintptr_t start = each->interval.start;
        if (each->inserted_at && start <= latest_start && each->interval.end >= earliest_end &&
            (!last || start > last->interval.start ||
             (start == last->interval.start && each->inserted_at > last->inserted_at)))
            last = each;
    }
    return last ? &last->interval : NULL;
}

Test(interval_tree, finds_the_last_range_that_fits)
{
    struct interval_tree tree = {0};
    uint64_t seed = 2;
    for (int step = 1; step <= STEPS; step++) {
        struct entry *entry = &entries[random_below(&seed, ENTRIES)];
        uintptr_t start = random_below(&seed, ADDRESSES), end = start + random_below(&seed, 40);
        if (entry->inserted_at) {
            interval_remove(&tree, &entry->interval);
            entry->inserted_at = 0;
        } else {
            *entry = (struct entry){{start, .end = start + random_below(&seed, 30)}, step};
            interval_insert(&tree, &entry->interval);
        }
        cr_assert_eq(interval_find(&tree, start, end), find_by_scan(start, end));
    }
}
