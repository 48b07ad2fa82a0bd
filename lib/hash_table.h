/* A table from numbers to pointers, whose operations take constant time. It has no lock. */
#ifndef LIB_HASH_TABLE_H
#define LIB_HASH_TABLE_H

#include "lib/base.h"

/* Starts zeroed, and holds no memory while it is empty. */
struct hash_table {
    struct hash_entry {
        uint64_t key;
        void *value; /* NULL if the entry is free */
    } * entries;
    size_t capacity, count;
};

/* The finalizer of SplitMix64: every bit of the key reaches every bit of the result. */
static inline uint64_t hash_mix(uint64_t key)
{
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9u;
    key = (key ^ key >> 27) * 0x94d049bb133111ebu;
    return key ^ key >> 31;
}

/* The key must be new, and the value not NULL. Returns false if there is no memory. */
bool hash_table_insert(struct hash_table *table, uint64_t key, void *value);

/* Both return the key's value, or NULL. */
void *hash_table_find(const struct hash_table *table, uint64_t key);
void *hash_table_remove(struct hash_table *table, uint64_t key);

/* Empties the table, and passes each value to `destroy` unless that is NULL. */
void hash_table_clear(struct hash_table *table, void (*destroy)(void *context, void *value),
                      void *context);

#endif
