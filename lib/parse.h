/* Reads values as people type them: in any letter case, with blanks and line ends around them. */
#ifndef LIB_PARSE_H
#define LIB_PARSE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* "4096", "4k", "4 MiB", "1.5G". Units are powers of 1024, and a fraction of a unit rounds up to
 * whole bytes. */
bool parse_bytes(const char *text, uint64_t *bytes);

/* "12", or "0x8001". */
bool parse_count(const char *text, uint64_t *count);

/* "30", "0.5 s", "200ms", "5min", "1h30m". A bare number is in seconds. */
bool parse_duration(const char *text, uint64_t *ns);

bool parse_is_word(const char *text, const char *word);

/* Narrows *text to what lies between the blanks at its ends, and returns that length. */
size_t parse_trim(const char **text);

bool parse_list_has(const char *list, const char *word);

#define FILTER_BYTES 256

/* A filter is a list of shell patterns. It admits the names that match a pattern or, with `^` in
 * front, those that match none. An empty filter admits every name.
 *
 * parse_filter() normalises what was typed, which may be `auto`, or have a `^` on each name. It
 * returns NULL, or else a description of valid input for the error message. */
const char *parse_filter(const char *text, char filter[FILTER_BYTES]);

/* `alias` is a second name to match, or NULL. */
bool parse_filter_admits(const char *filter, const char *name, const char *alias);

/* Whether the filter lists `name` literally, which is more than admitting it. */
bool parse_filter_names(const char *filter, const char *name);

/* Returns the patterns after the `^`, or NULL if there is no `^`. */
const char *parse_filter_exclusions(const char *filter);

/* Copies the next item of a list separated by commas or blanks, and advances *list past it. Returns
 * false at the end. An item that does not fit is truncated, so make `item` as large as the list. */
bool parse_next_item(const char **list, char *item, size_t capacity);

#endif
