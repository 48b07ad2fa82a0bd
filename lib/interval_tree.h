/* A set of address ranges, which may overlap. Operations take logarithmic time and allocate
 * nothing. The caller does any locking. */
#ifndef LIB_INTERVAL_TREE_H
#define LIB_INTERVAL_TREE_H

#include "lib/base.h"

/* A node, embedded in the struct that has the range. Nodes are ordered by start, and then by time
 * of insertion. */
struct interval {
    uintptr_t start, end;

    /* Private to the tree. */
    uintptr_t max_end; /* in this subtree */
    uint64_t serial;
    struct interval *child[2];
};

/* Starts zeroed. */
struct interval_tree {
    struct interval *root;
    uint64_t insertions;
};

#define INTERVAL_OWNER(interval, type, member) \
    ((type *)(void *)((char *)(interval)-offsetof(type, member)))

void interval_insert(struct interval_tree *tree, struct interval *interval);
void interval_remove(struct interval_tree *tree, const struct interval *interval);

/* Returns the last interval that starts at or before `latest_start` and ends at or after
 * `earliest_end`, or NULL. */
struct interval *interval_find(const struct interval_tree *tree, uintptr_t latest_start,
                               uintptr_t earliest_end);

/* Returns an interval that contains the whole range, or NULL. */
static inline struct interval *interval_find_holder(const struct interval_tree *tree,
                                                    const void *address, size_t bytes)
{
    uintptr_t start = (uintptr_t)address;
    return bytes > UINTPTR_MAX - start ? NULL : interval_find(tree, start, start + bytes);
}

/* Returns an interval that overlaps the range, or NULL. `bytes` must not be 0. */
static inline struct interval *interval_find_overlap(const struct interval_tree *tree,
                                                     const void *address, size_t bytes)
{
    return interval_find(tree, (uintptr_t)address + bytes - 1, (uintptr_t)address + 1);
}

#endif
