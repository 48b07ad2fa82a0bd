/* Open addressing with linear probing. The capacity is a power of two, and at most half is used. */
#include "lib/hash_table.h"

#include <stdlib.h>

#define MIN_CAPACITY 16

static size_t home_of(const struct hash_table *table, uint64_t key)
{
    return hash_mix(key) & (table->capacity - 1);
}

/* The key's entry, or the free one that it would take. */
static struct hash_entry *probe(const struct hash_table *table, uint64_t key)
{
    size_t index = home_of(table, key);
    while (table->entries[index].value && table->entries[index].key != key)
        index = (index + 1) & (table->capacity - 1);
    return &table->entries[index];
}

static bool grow(struct hash_table *table)
{
    size_t capacity = max_u64(2 * table->capacity, MIN_CAPACITY);
    struct hash_table larger = {calloc(capacity, sizeof *larger.entries), capacity, table->count};
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->entries[i].value)
            *probe(&larger, table->entries[i].key) = table->entries[i];
    free(table->entries);
    *table = larger;
    return true;
}

bool hash_table_insert(struct hash_table *table, uint64_t key, void *value)
{
    if (2 * table->count == table->capacity && !grow(table))
        return false;
    *probe(table, key) = (struct hash_entry){key, value};
    table->count++;
    return true;
}

void *hash_table_find(const struct hash_table *table, uint64_t key)
{
    return table->count ? probe(table, key)->value : NULL;
}

/* Moves back the entries that a probe would no longer reach. */
static void close_gap(struct hash_table *table, size_t gap)
{
    size_t mask = table->capacity - 1;
    for (size_t i = (gap + 1) & mask; table->entries[i].value; i = (i + 1) & mask) {
        if (((i - home_of(table, table->entries[i].key)) & mask) >= ((i - gap) & mask)) {
            table->entries[gap] = table->entries[i];
            gap = i;
        }
    }
    table->entries[gap].value = NULL;
}

void *hash_table_remove(struct hash_table *table, uint64_t key)
{
    struct hash_entry *entry = table->count ? probe(table, key) : NULL;
    void *value = entry ? entry->value : NULL;
    if (!value)
        return NULL;
    close_gap(table, (size_t)(entry - table->entries));
    if (--table->count == 0) {
        free(table->entries);
        *table = (struct hash_table){0};
    }
    return value;
}

void hash_table_clear(struct hash_table *table, void (*destroy)(void *context, void *value),
                      void *context)
{
    for (size_t i = 0; destroy && i < table->capacity; i++)
        if (table->entries[i].value)
            destroy(context, table->entries[i].value);
    free(table->entries);
    *table = (struct hash_table){0};
}
