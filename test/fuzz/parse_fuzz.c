/* Numbers and lists, against the C library's reading of them. */
#include <stdlib.h>
#include <string.h>

#include "lib/parse.h"
#include "test/fuzz/fixture.h"

/* The value must be the number that the text starts with, times one of the units. */
static bool is_scaled(const char *text, uint64_t value, const uint64_t *units)
{
    char *number = strndup(text, strspn(text, " \t\r\n0123456789."));
    require(number);
    long double typed = strtold(number, NULL);
    free(number);
    for (; *units; units++) {
        long double error = (long double)value - typed * *units;
        long double slack = 1 + *units / 1e12L + value / 1e15L; /* 12 decimals count */
        if (error <= slack && error >= -slack)
            return true;
    }
    return false;
}

void fuzz(void)
{
    size_t capacity = 1 + take_byte();
    char *text = take_text(), *item = allocate(capacity);
    uint64_t value;
    if (parse_count(text, &value))
        require(value == strtoull(text, NULL, strpbrk(text, "xX") ? 16 : 10));
    if (parse_bytes(text, &value))
        require(is_scaled(text, value, (uint64_t[]){1, KIB, MIB, GIB, KIB * GIB, 0}));
    bool is_sum = strpbrk(text + strspn(text, " \t\r\n0123456789."), "0123456789");
    if (parse_duration(text, &value) && !is_sum)
        require(is_scaled(text, value,
                          (uint64_t[]){MICROSECOND, MILLISECOND, SECOND, 60 * SECOND, 3600 * SECOND,
                                       86400 * SECOND, 0}));
    char filter[FILTER_BYTES];
    if (!parse_filter(text, filter))
        require(!strstr(filter, ",^") && !strpbrk(filter, " \t\r\n"));
    for (const char *list = text; parse_next_item(&list, item, capacity);)
        require(strstr(text, item) && !strpbrk(item, ", \t\r\n"));
    free(item);
    free(text);
}
