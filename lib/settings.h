/* The settings of one communicator, read from the environment when it is made. */
#ifndef LIB_SETTINGS_H
#define LIB_SETTINGS_H

#include <chorale.h>
#include <stdint.h>

#include "lib/parse.h"
#include "lib/sha256.h"

#define SETTING_AUTO UINT64_MAX
#define MOST_DEPTH 64
#define SETTING_TEXT_BYTES FILTER_BYTES
#define LEAST_SECRET_BYTES 16

enum on_error { ON_ERROR_EXIT, ON_ERROR_HOLD, ON_ERROR_EXIT_UNLESS_POLLED };
enum gpu_direct { GPU_DIRECT_AUTO, GPU_DIRECT_ON, GPU_DIRECT_OFF };
enum counters { COUNTERS_ZERO, COUNTERS_WRAP };

/* What to blame for a value: a variable or a config field, and what the user put in it. */
struct setting_origin {
    char name[160], value[96];
};

/* For a format that goes on to say what is wrong. */
#define ORIGIN_FORMAT "%s is \"%s\""
#define ORIGIN_ARGUMENTS(origin) (origin).name, (origin).value

/* Its text is not kept. All zeros if there is none. */
struct secret_setting {
    size_t length;
    struct sha256_digest digest;
};

#define SETTING_FIELD_TEXT(field) \
    char field[SETTING_TEXT_BYTES]; \
    struct setting_origin field##_origin;
#define SETTING_FIELD_FILTER SETTING_FIELD_TEXT /* see parse_filter() */
#define SETTING_FIELD_SECRET(field) struct secret_setting field;
#define SETTING_FIELD_DURATION(field) uint64_t field; /* or NEVER */
#define SETTING_FIELD_CHOICE(field) uint64_t field;
#define SETTING_FIELD_COUNT(field) uint64_t field; /* this and the rest: or SETTING_AUTO */
#define SETTING_FIELD_POWER_OF_TWO(field) uint64_t field;
#define SETTING_FIELD_BYTES(field) uint64_t field;

struct settings {
#define SETTING(field, name, kind, ...) SETTING_FIELD_##kind(field)
#include "lib/settings.def"
#undef SETTING
};

enum {
#define SETTING(field, ...) SETTING_INDEX_##field,
#include "lib/settings.def"
#undef SETTING
    SETTING_COUNT
};

/* Also sets up the log, and warns about unknown variables. A malformed setting fails, and takes
 * its default, so the result can still be used to tell the other ranks. */
chorale_status settings_load(struct settings *settings);

/* These read what the caller has given in place of a variable. */
chorale_status settings_set_transports(const char *name, const char *text,
                                       struct settings *settings);
chorale_status settings_read_secret(const char *name, const char *text,
                                    struct secret_setting *secret);

/* As last loaded, for sockets that belong to no one communicator. */
uint64_t settings_network_timeout_ns(void);

static inline uint64_t setting_or(uint64_t value, uint64_t automatic)
{
    return value == SETTING_AUTO ? automatic : value;
}

/* Stands for the settings that all ranks must agree on. */
struct settings_digest {
    uint64_t values[SETTING_COUNT];
    char
        transports_name[sizeof(struct setting_origin){0}.name]; /* a front end's variable, if any */
};

void settings_digest(const struct settings *settings, struct settings_digest *digest);

/* The name of a variable in which the two differ, or NULL. */
const char *settings_difference(const struct settings_digest *a, const struct settings_digest *b);

struct setting_description {
    const char *name, *fallback, *help;
    const char *value; /* as typed unless it is a secret, or NULL if unset */
    int all_ranks;
};

void settings_describe(int index, struct setting_description *description);

#endif
