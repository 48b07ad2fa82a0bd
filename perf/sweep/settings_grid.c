#include "perf/sweep/settings_grid.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base.h"
#include "lib/parse.h"
#include "lib/settings.h"
#include "perf/sweep/job.h"

#define UNWRAP(...) __VA_ARGS__

/* Built from the library's list, so that a flag accepts the same range as its setting. */
static const struct setting {
    const char *key, *variable;
    struct {
        uint64_t min, max;
        const char *choices;
    } limits;
} settings[SETTING_COUNT] = {
#define SETTING(field, name, kind, fallback, scope, limits, help) \
    {#field, "CHORALE_" name, {UNWRAP limits}},
#include "lib/settings.def"
#undef SETTING
};

static const struct {
    const struct setting *setting;
    bool (*parse)(const char *text, uint64_t *value);
    const char *noun;
    bool is_power_of_two;
} swept_settings[SWEPT_COUNT] = {
    [SWEPT_SLOT_BYTES] = {&settings[SETTING_INDEX_slot_bytes], parse_bytes, "a size such as 64K,",
                          false},
    [SWEPT_DEPTH] = {&settings[SETTING_INDEX_depth], parse_count, "a power of two", true},
    [SWEPT_BLOCKS] = {&settings[SETTING_INDEX_max_blocks], parse_count, "a whole number", false},
};

static bool read_value(enum swept_setting swept, const char *start, size_t length, uint64_t *value)
{
    char text[64];
    if (length >= sizeof text)
        return false;
    snprintf(text, sizeof text, "%.*s", (int)length, start);
    *value = SETTING_AUTO;
    if (parse_is_word(text, "auto"))
        return true;
    const struct setting *setting = swept_settings[swept].setting;
    return swept_settings[swept].parse(text, value) && *value >= setting->limits.min &&
           *value <= setting->limits.max &&
           !(swept_settings[swept].is_power_of_two && (*value & (*value - 1)));
}

bool settings_grid_read(struct settings_grid *grid, enum swept_setting swept, const char *list,
                        char *expected)
{
    /* Not parse_next_item(), which would split "4 MiB". */
    for (int i = 0; i < MAX_SWEPT_VALUES; i++) {
        size_t length = strcspn(list, ",");
        if (!read_value(swept, list, length, &grid->values[swept][i]))
            break;
        grid->counts[swept] = i + 1;
        if (!list[length])
            return true;
        list += length + 1;
    }
    const struct setting *setting = swept_settings[swept].setting;
    return error_append(
        expected, "%s from %" PRIu64 " to %" PRIu64 ", or auto, or up to %d of them with commas",
        swept_settings[swept].noun, setting->limits.min, setting->limits.max, MAX_SWEPT_VALUES);
}

bool settings_grid_is_set(const struct settings_grid *grid)
{
    for (int swept = 0; swept < SWEPT_COUNT; swept++)
        if (grid->counts[swept])
            return true;
    return false;
}

static int combinations_from(const struct settings_grid *grid, int first)
{
    int product = 1;
    for (int swept = first; swept < SWEPT_COUNT; swept++)
        product *= grid->counts[swept] ? grid->counts[swept] : 1;
    return product;
}

int settings_grid_size(const struct settings_grid *grid)
{
    return combinations_from(grid, 0);
}

struct value {
    char text[24];
    bool is_number;
};

static struct value value_in(const struct settings_grid *grid, int combination, int swept)
{
    int index = combination / combinations_from(grid, swept + 1) % grid->counts[swept];
    uint64_t number = grid->values[swept][index];
    struct value value = {"auto", number != SETTING_AUTO};
    if (value.is_number)
        snprintf(value.text, sizeof value.text, "%" PRIu64, number);
    return value;
}

void settings_grid_apply(const struct settings_grid *grid, int combination)
{
    for (int swept = 0; swept < SWEPT_COUNT; swept++)
        if (grid->counts[swept])
            setenv(swept_settings[swept].setting->variable, value_in(grid, combination, swept).text,
                   true);
}

bool settings_grid_overrides(const struct settings_grid *grid, const char *entry)
{
    for (int swept = 0; swept < SWEPT_COUNT; swept++) {
        const char *variable = swept_settings[swept].setting->variable;
        size_t length = strlen(variable);
        if (grid->counts[swept] && !strncmp(entry, variable, length) && entry[length] == '=')
            return true;
    }
    return false;
}

void settings_grid_print(FILE *out, const struct settings_grid *grid, int combination, bool as_json)
{
    for (int swept = 0; swept < SWEPT_COUNT; swept++) {
        if (!grid->counts[swept])
            continue;
        struct value value = value_in(grid, combination, swept);
        fprintf(out,
                !as_json          ? " %s %s"
                : value.is_number ? ", \"%s\": %s"
                                  : ", \"%s\": \"%s\"",
                swept_settings[swept].setting->key, value.text);
    }
}
