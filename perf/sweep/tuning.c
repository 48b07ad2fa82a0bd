#include "perf/sweep/tuning.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base.h"
#include "lib/parse.h"
#include "lib/settings.h"
#include "perf/sweep/cli/flags.h"

#define UNWRAP(...) __VA_ARGS__

/* From the library's own list, so that a flag takes just what its setting does. */
static const struct setting {
    const char *key, *variable;
    struct {
        uint64_t least, most;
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
} knobs[KNOB_COUNT] = {
    [KNOB_SLOT_BYTES] = {&settings[SETTING_INDEX_slot_bytes], parse_bytes, "a size such as 64K,",
                         false},
    [KNOB_DEPTH] = {&settings[SETTING_INDEX_depth], parse_count, "a power of two", true},
    [KNOB_BLOCKS] = {&settings[SETTING_INDEX_max_blocks], parse_count, "a whole number", false},
};

static bool read_value(enum knob knob, const char *start, size_t length, uint64_t *value)
{
    char text[64];
    if (length >= sizeof text)
        return false;
    snprintf(text, sizeof text, "%.*s", (int)length, start);
    *value = SETTING_AUTO;
    if (parse_is_word(text, "auto"))
        return true;
    const struct setting *setting = knobs[knob].setting;
    return knobs[knob].parse(text, value) && *value >= setting->limits.least &&
           *value <= setting->limits.most &&
           !(knobs[knob].is_power_of_two && (*value & (*value - 1)));
}

bool tuning_read(struct tuning *tuning, enum knob knob, const char *list, char *wanted)
{
    /* Not parse_next_item(), which would split "4 MiB". */
    for (int i = 0; i < MAX_KNOB_VALUES; i++) {
        size_t length = strcspn(list, ",");
        if (!read_value(knob, list, length, &tuning->values[knob][i]))
            break;
        tuning->counts[knob] = i + 1;
        if (!list[length])
            return true;
        list += length + 1;
    }
    const struct setting *setting = knobs[knob].setting;
    return say(wanted,
               "%s from %" PRIu64 " to %" PRIu64 ", or auto, or up to %d of them with commas",
               knobs[knob].noun, setting->limits.least, setting->limits.most, MAX_KNOB_VALUES);
}

bool tuning_is_asked(const struct tuning *tuning)
{
    for (int knob = 0; knob < KNOB_COUNT; knob++)
        if (tuning->counts[knob])
            return true;
    return false;
}

static int combinations_from(const struct tuning *tuning, int first_knob)
{
    int product = 1;
    for (int knob = first_knob; knob < KNOB_COUNT; knob++)
        product *= tuning->counts[knob] ? tuning->counts[knob] : 1;
    return product;
}

int tuning_combinations(const struct tuning *tuning)
{
    return combinations_from(tuning, 0);
}

struct value {
    char text[24];
    bool is_number;
};

static struct value value_in(const struct tuning *tuning, int combination, int knob)
{
    int index = combination / combinations_from(tuning, knob + 1) % tuning->counts[knob];
    uint64_t number = tuning->values[knob][index];
    struct value value = {"auto", number != SETTING_AUTO};
    if (value.is_number)
        snprintf(value.text, sizeof value.text, "%" PRIu64, number);
    return value;
}

void tuning_apply(const struct tuning *tuning, int combination)
{
    for (int knob = 0; knob < KNOB_COUNT; knob++)
        if (tuning->counts[knob])
            setenv(knobs[knob].setting->variable, value_in(tuning, combination, knob).text, true);
}

bool tuning_overrides(const struct tuning *tuning, const char *entry)
{
    for (int knob = 0; knob < KNOB_COUNT; knob++) {
        const char *variable = knobs[knob].setting->variable;
        size_t length = strlen(variable);
        if (tuning->counts[knob] && !strncmp(entry, variable, length) && entry[length] == '=')
            return true;
    }
    return false;
}

void tuning_print(FILE *out, const struct tuning *tuning, int combination, bool as_json)
{
    for (int knob = 0; knob < KNOB_COUNT; knob++) {
        if (!tuning->counts[knob])
            continue;
        struct value value = value_in(tuning, combination, knob);
        fprintf(out,
                !as_json          ? " %s %s"
                : value.is_number ? ", \"%s\": %s"
                                  : ", \"%s\": \"%s\"",
                knobs[knob].setting->key, value.text);
    }
}
