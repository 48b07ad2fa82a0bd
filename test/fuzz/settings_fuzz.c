/* Whatever the environment holds, every setting ends up within its limits. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/fuzz/fixture.h"

#define MAX_VARIABLES 4

struct limits {
    uint64_t min, max;
    const char *choices;
};

static bool is_in_range(uint64_t value, const char *fallback, struct limits limits)
{
    return value == SETTING_AUTO ? strcmp(fallback, "auto") == 0
                                 : value >= limits.min && value <= limits.max;
}

static bool is_a_choice(uint64_t value, struct limits limits)
{
    for (const char *message = limits.choices; *message && value; message++)
        value -= *message == ',';
    return !value;
}

#define LIMITS(...) ((struct limits){__VA_ARGS__})
#define IS_TEXT(value, fallback, limits) memchr(value, 0, sizeof(value))
#define IS_FILTER IS_TEXT
#define IS_SECRET(value, fallback, limits) \
    (status != CHORALE_OK || !(value).length || (value).length >= MIN_SECRET_BYTES)
#define IS_DURATION(value, fallback, limits) ((value) == NEVER || (value)-1 < NEVER / 2)
#define IS_CHOICE(value, fallback, limits) is_a_choice(value, limits)
#define IS_COUNT is_in_range
#define IS_BYTES is_in_range
#define IS_POWER_OF_TWO(value, fallback, limits) \
    (is_in_range(value, fallback, limits) && \
     ((value) == SETTING_AUTO || __builtin_popcountll(value) == 1))

/* A value for a setting, or a name that is none. */
static char *take_variable(void)
{
    int index = take_byte() % (SETTING_COUNT + 1);
    struct setting_description setting = {.name = "CHORALE_"};
    if (index == SETTING_INDEX_log_file) /* which would make files */
        index = SETTING_INDEX_node;
    if (index < SETTING_COUNT)
        settings_describe(index, &setting);
    char *text = take_text(), *variable;
    require(asprintf(&variable, "%s%s%s", setting.name, index < SETTING_COUNT ? "=" : "", text) >
            0);
    free(text);
    return variable;
}

void fuzz(void)
{
    char *variables[MAX_VARIABLES + 1] = {0}, **real = environ;
    for (size_t i = 0; i < MAX_VARIABLES && input_left(); i++)
        variables[i] = take_variable();
    struct settings settings;
    environ = variables;
    chorale_status status = settings_load(&settings);
    environ = real;
    require(status == CHORALE_OK || strstr(chorale_last_error(), "CHORALE_"));
#define SETTING(field, name, kind, fallback, scope, limits, help) \
    require(IS_##kind(settings.field, fallback, LIMITS limits));
#include "lib/settings.def"
    settings_digest(&settings, &(struct settings_digest){0});
    for (size_t i = 0; i < MAX_VARIABLES; i++)
        free(variables[i]);
}
