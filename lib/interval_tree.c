/* The tree is a treap, whose priorities are hashes of the nodes' serial numbers. */
// NOLINTBEGIN(misc-no-recursion): the depth is logarithmic
#include "lib/interval_tree.h"

#include "lib/hash_table.h"

/* The side of `node` on which `other` belongs. */
static int side_of(const struct interval *node, const struct interval *other)
{
    return other->start != node->start ? other->start > node->start : other->serial > node->serial;
}

static bool has_priority_over(const struct interval *a, const struct interval *b)
{
    return hash_mix(a->serial) > hash_mix(b->serial);
}

static struct interval *with_child(struct interval *node, int side, struct interval *child)
{
    node->child[side] = child;
    node->max_end = node->end;
    for (int i = 0; i < 2; i++)
        if (node->child[i])
            node->max_end = max_u64(node->max_end, node->child[i]->max_end);
    return node;
}

static struct interval *insert(struct interval *node, struct interval *leaf)
{
    if (!node)
        return leaf;
    int side = side_of(node, leaf);
    struct interval *child = insert(node->child[side], leaf);
    if (!has_priority_over(child, node))
        return with_child(node, side, child);
    return with_child(child, !side, with_child(node, side, child->child[!side]));
}

void interval_insert(struct interval_tree *tree, struct interval *interval)
{
    *interval = (struct interval){interval->start, interval->end, interval->end,
                                  .serial = ++tree->insertions};
    tree->root = insert(tree->root, interval);
}

static struct interval *join(struct interval *left, struct interval *right)
{
    if (!left || !right)
        return left ? left : right;
    return has_priority_over(left, right) ? with_child(left, 1, join(left->child[1], right))
                                          : with_child(right, 0, join(left, right->child[0]));
}

static struct interval *remove_node(struct interval *node, const struct interval *member)
{
    if (node == member)
        return join(node->child[0], node->child[1]);
    int side = side_of(node, member);
    return with_child(node, side, remove_node(node->child[side], member));
}

void interval_remove(struct interval_tree *tree, const struct interval *interval)
{
    tree->root = remove_node(tree->root, interval);
}

static struct interval *find(struct interval *node, uintptr_t latest_start, uintptr_t earliest_end)
{
    for (; node && node->max_end >= earliest_end; node = node->child[0]) {
        if (node->start > latest_start)
            continue;
        struct interval *later = find(node->child[1], latest_start, earliest_end);
        if (later || node->end >= earliest_end)
            return later ? later : node;
    }
    return NULL;
}

struct interval *interval_find(const struct interval_tree *tree, uintptr_t latest_start,
                               uintptr_t earliest_end)
{
    return find(tree->root, latest_start, earliest_end);
}
// NOLINTEND(misc-no-recursion)
