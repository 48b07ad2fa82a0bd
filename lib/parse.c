#include "lib/parse.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "lib/base.h"

#define BLANKS " \t\r\n"
#define NUMERALS "0123456789."

struct unit {
    const char *names;
    uint64_t scale;
};

bool parse_is_word(const char *text, const char *word)
{
    text += strspn(text, BLANKS);
    size_t length = strlen(word);
    return strncasecmp(text, word, length) == 0 && !text[length + strspn(text + length, BLANKS)];
}

size_t parse_trim(const char **text)
{
    *text += strspn(*text, BLANKS);
    size_t length = strlen(*text);
    while (length && strchr(BLANKS, (*text)[length - 1]))
        length--;
    return length;
}

bool parse_next_item(const char **list, char *item, size_t capacity)
{
    const char *start = *list + strspn(*list, "," BLANKS);
    size_t length = strcspn(start, "," BLANKS);
    snprintf(item, capacity, "%.*s", (int)length, start);
    *list = start + length;
    return length > 0;
}

const char *parse_filter(const char *text, char filter[FILTER_BYTES])
{
    *filter = '\0';
    if (parse_is_word(text, "") || parse_is_word(text, "auto"))
        return NULL;
    const char *separator = parse_filter_exclusions(text) ? "^" : "";
    size_t names = 0, carets = 0, used = 0;
    for (; *(text += strspn(text, "," BLANKS)); names++, separator = ",") {
        if (*text == '^') {
            carets++;
            text += 1 + strspn(text + 1, BLANKS);
        }
        size_t length = strcspn(text, "," BLANKS);
        if (!length || *text == '^')
            return "a list with a name after each ^";
        if (used + strlen(separator) + length >= FILTER_BYTES)
            return "a shorter list";
        used += (size_t)sprintf(filter + used, "%s%.*s", separator, (int)length, text);
        text += length;
    }
    if (carets && (*filter != '^' || (carets != 1 && carets != names)))
        return "either names to use or names to leave out, with ^ on the first or on each";
    return names ? NULL : "a list of names, or auto";
}

const char *parse_filter_exclusions(const char *filter)
{
    filter += strspn(filter, BLANKS);
    return *filter == '^' ? filter + 1 : NULL;
}

bool parse_filter_admits(const char *filter, const char *name, const char *alias)
{
    const char *exclusions = parse_filter_exclusions(filter);
    const char *list = exclusions ? exclusions : filter;
    bool is_empty = true;
    for (char pattern[FILTER_BYTES]; parse_next_item(&list, pattern, sizeof pattern);
         is_empty = false)
        if (fnmatch(pattern, name, FNM_CASEFOLD) == 0 ||
            (alias && fnmatch(pattern, alias, FNM_CASEFOLD) == 0))
            return !exclusions;
    return exclusions || is_empty;
}

bool parse_filter_names(const char *filter, const char *name)
{
    return !parse_filter_exclusions(filter) && parse_list_has(filter, name);
}

bool parse_list_has(const char *list, const char *word)
{
    for (char item[FILTER_BYTES]; parse_next_item(&list, item, sizeof item);)
        if (parse_is_word(word, item))
            return true;
    return false;
}

/* Returns the scale of the unit that `text` names, or 0 if it is unknown. No name means
 * units[0]. */
static uint64_t scale_of(const char *text, const struct unit *units, size_t unit_count)
{
    if (parse_is_word(text, ""))
        return units[0].scale;
    for (size_t i = 0; i < unit_count; i++)
        if (parse_list_has(units[i].names, text))
            return units[i].scale;
    return 0;
}

/* Reads a decimal number and its unit. strtod() would follow the locale, round, and accept signs,
 * hexadecimal and "nan". */
static bool parse_scaled(const char *text, const struct unit *units, size_t unit_count,
                         uint64_t *value)
{
    uint64_t digits = 0, divisor = 1;
    bool any_digit = false, in_fraction = false;
    for (text += strspn(text, BLANKS);; text++) {
        if (*text == '.' && !in_fraction) {
            in_fraction = true;
            continue;
        }
        if (*text < '0' || *text > '9')
            break;
        any_digit = true;
        if (divisor >= SECOND * 1000) /* finer than any unit can show */
            continue;
        if (__builtin_mul_overflow(digits, 10, &digits) ||
            __builtin_add_overflow(digits, *text - '0', &digits) ||
            __builtin_mul_overflow(divisor, in_fraction ? 10 : 1, &divisor))
            return false;
    }
    uint64_t scale = scale_of(text, units, unit_count);
    __extension__ unsigned __int128 scaled = (unsigned __int128)digits * scale;
    __extension__ unsigned __int128 rounded = (scaled + divisor - 1) / divisor;
    if (!any_digit || !scale || (scale == 1 && scaled % divisor) || rounded > UINT64_MAX)
        return false;
    *value = (uint64_t)rounded;
    return true;
}

bool parse_bytes(const char *text, uint64_t *bytes)
{
    static const struct unit units[] = {
        {"b byte bytes", 1},  {"k kb ki kib", KIB},       {"m mb mi mib", MIB},
        {"g gb gi gib", GIB}, {"t tb ti tib", KIB * GIB},
    };
    return parse_scaled(text, units, LENGTH(units), bytes);
}

static bool parse_hexadecimal(const char *digits, uint64_t *value)
{
    size_t length = strspn(digits, "0123456789abcdefABCDEF");
    *value = strtoull(digits, NULL, 16);
    return length && length <= 16 && parse_is_word(digits + length, "");
}

bool parse_count(const char *text, uint64_t *count)
{
    text += strspn(text, BLANKS);
    if (strncasecmp(text, "0x", 2) == 0)
        return parse_hexadecimal(text + 2, count);
    static const struct unit none = {"", 1};
    return parse_scaled(text, &none, 1, count);
}

/* In a sum such as "1h30m" every term has a unit, and the units go from large to small. */
bool parse_duration(const char *text, uint64_t *ns)
{
    static const struct unit units[] = {
        {"s sec secs second seconds", SECOND},
        {"us µs usec microsecond microseconds", MICROSECOND},
        {"ms msec millisecond milliseconds", MILLISECOND},
        {"m min mins minute minutes", 60 * SECOND},
        {"h hr hrs hour hours", 3600 * SECOND},
        {"d day days", 86400 * SECOND},
    };
    *ns = 0;
    text += strspn(text, BLANKS);
    uint64_t last_scale = UINT64_MAX;
    do {
        char term[128];
        size_t numerals = strspn(text, NUMERALS);
        size_t length = numerals + strcspn(text + numerals, NUMERALS);
        if (length >= sizeof term)
            return false;
        snprintf(term, sizeof term, "%.*s", (int)length, text);
        text += length;
        uint64_t scale = scale_of(term + numerals, units, LENGTH(units)), term_ns;
        bool is_in_sum = *text || last_scale != UINT64_MAX;
        if ((is_in_sum && parse_is_word(term + numerals, "")) || scale >= last_scale ||
            !parse_scaled(term, units, LENGTH(units), &term_ns) ||
            __builtin_add_overflow(*ns, term_ns, ns))
            return false;
        last_scale = scale;
    } while (*text);
    return true;
}
