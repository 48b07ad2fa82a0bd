#include "lib/settings.h"

#include <chorale/front.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/descriptors.h"
#include "lib/log.h"
#include "lib/parse.h"
#include "lib/status.h"

#define PREFIX "CHORALE_"
#define LONGEST_NAME 64

enum kind { TEXT, DURATION, CHOICE, COUNT, POWER_OF_TWO, BYTES };
enum scope { THIS_RANK, ALL_RANKS };

struct setting {
    const char *name, *fallback, *help;
    size_t offset;
    enum kind kind;
    enum scope scope;
    struct {
        uint64_t least, most;
        const char *choices;
    } limits;
};

#define BRACED(...) \
    { \
        __VA_ARGS__ \
    }

static const struct setting table[SETTING_COUNT] = {
#define SETTING(field, name, kind, fallback, scope, limits, help) \
    {PREFIX name, fallback, help, offsetof(struct settings, field), kind, scope, BRACED limits},
#include "lib/settings.def"
#undef SETTING
};

static chorale_status refuse(const struct setting *setting, const char *text, const char *wanted)
{
    return fail(CHORALE_ERR_ARGUMENT, "%s is \"%.80s\", but must be %s", setting->name, text,
                wanted);
}

static chorale_status read_text(const struct setting *setting, const char *text, char *value)
{
    while (isspace((unsigned char)*text))
        text++;
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    if (length >= SETTING_TEXT_BYTES)
        return refuse(setting, text, "shorter than 256 characters");
    snprintf(value, SETTING_TEXT_BYTES, "%.*s", (int)length, text);
    return CHORALE_OK;
}

static chorale_status read_duration(const struct setting *setting, const char *text, uint64_t *ns)
{
    if (parse_is_word(text, "none"))
        *ns = 0;
    else if (!parse_duration(text, ns))
        return refuse(setting, text, "a time such as 30, 0.5s or 10min, or none");
    if (*ns == 0 || *ns > NEVER / 2)
        *ns = NEVER;
    return CHORALE_OK;
}

static chorale_status read_choice(const struct setting *setting, const char *text, uint64_t *index)
{
    char choice[32];
    const char *list = setting->limits.choices;
    for (*index = 0; parse_next_item(&list, choice, sizeof choice); ++*index)
        for (char *rest = choice, *spelling; (spelling = strsep(&rest, "|"));)
            if (parse_is_word(text, spelling))
                return CHORALE_OK;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "one of %s", setting->limits.choices);
    return refuse(setting, text, wanted);
}

static chorale_status read_number(const struct setting *setting, const char *text, uint64_t *value)
{
    *value = SETTING_AUTO;
    if (parse_is_word(text, "auto"))
        text = setting->fallback;
    if (parse_is_word(text, "auto"))
        return CHORALE_OK;
    bool parsed = setting->kind == BYTES ? parse_bytes(text, value) : parse_count(text, value);
    if (parsed && *value >= setting->limits.least && *value <= setting->limits.most &&
        (setting->kind != POWER_OF_TWO || !(*value & (*value - 1))))
        return CHORALE_OK;
    static const char *const nouns[] = {[COUNT] = "a whole number",
                                        [POWER_OF_TWO] = "a power of two",
                                        [BYTES] = "a size in bytes (4096, 64K and 4 MiB are fine)"};
    char wanted[160];
    snprintf(wanted, sizeof wanted, "%s from %" PRIu64 " to %" PRIu64 ", or auto",
             nouns[setting->kind], setting->limits.least, setting->limits.most);
    return refuse(setting, text, wanted);
}

static chorale_status read_setting(const struct setting *setting, const char *text,
                                   struct settings *settings)
{
    void *field = (char *)settings + setting->offset;
    switch (setting->kind) {
    case TEXT:
        return read_text(setting, text, field);
    case DURATION:
        return read_duration(setting, text, field);
    case CHOICE:
        return read_choice(setting, text, field);
    default:
        return read_number(setting, text, field);
    }
}

/* A variable that is set to nothing counts as unset. */
static const char *typed_value(const struct setting *setting)
{
    const char *text = getenv(setting->name);
    return text && !parse_is_word(text, "") ? text : NULL;
}

static _Thread_local const chorale_default *defaults;

chorale_status chorale_defaults_set(const chorale_default *list)
{
    struct settings settings;
    defaults = list;
    return list ? settings_load(&settings) : CHORALE_OK;
}

/* Renames the setting after the value's source, for any complaint. */
static const char *find_default(struct setting *setting)
{
    for (const chorale_default *each = defaults; each && each->setting; each++) {
        if (strcmp(each->setting, setting->name) == 0) {
            setting->name = each->source ? each->source : setting->name;
            return each->value;
        }
    }
    return NULL;
}

static size_t edit_distance(const char *typed, size_t typed_length, const char *name)
{
    size_t row[LONGEST_NAME + 1];
    for (size_t i = 0; i <= typed_length; i++)
        row[i] = i;
    for (; *name; name++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= typed_length; i++) {
            size_t replaced = diagonal + (toupper((unsigned char)typed[i - 1]) != *name);
            diagonal = row[i];
            row[i] = min_u64(replaced, min_u64(row[i], row[i - 1]) + 1);
        }
    }
    return row[typed_length];
}

static void warn_if_unknown(const char *variable)
{
    size_t length = min_u64(strcspn(variable, "="), LONGEST_NAME);
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        size_t distance = edit_distance(variable, length, table[i].name);
        if (distance == 0 && strncmp(variable, table[i].name, length) == 0)
            return;
        if (distance < least) {
            least = distance;
            nearest = table[i].name;
        }
    }
    /* Once for each name, unless a process has more unknown names than this remembers. */
    static _Atomic uint64_t warned[64];
    uint64_t hash = hash_bytes(HASH_START, variable, length);
    if (atomic_exchange(&warned[hash % LENGTH(warned)], hash) != hash)
        log_line(LOG_WARN, "%.*s is not a setting and is ignored; the nearest is %s", (int)length,
                 variable, nearest);
}

static _Atomic uint64_t network_timeout_ns = NEVER;

uint64_t settings_network_timeout_ns(void)
{
    return network_timeout_ns;
}

chorale_status settings_load(struct settings *settings)
{
    chorale_status status = CHORALE_OK;
    fd_fill_standard();
    memset(settings, 0, sizeof *settings);
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        struct setting setting = table[i];
        const char *text = typed_value(&setting);
        text = text ? text : find_default(&setting);
        if (text && read_setting(&setting, text, settings) == CHORALE_OK)
            continue;
        if (text)
            status = CHORALE_ERR_ARGUMENT;
        read_setting(&setting, setting.fallback, settings);
    }
    network_timeout_ns = settings->network_timeout_ns;
    log_set_level((enum log_level)settings->log);
    if (log_set_file(settings->log_file) != CHORALE_OK)
        status = CHORALE_ERR_ARGUMENT;
    for (char **variable = environ; variable && *variable; variable++)
        if (strncasecmp(*variable, PREFIX, strlen(PREFIX)) == 0)
            warn_if_unknown(*variable);
    return status;
}

static uint64_t hash_list(const char *list)
{
    uint64_t hash = HASH_START;
    char item[SETTING_TEXT_BYTES];
    while (parse_next_item(&list, item, sizeof item)) {
        for (char *letter = item; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        hash = hash_bytes(hash, item, strlen(item) + 1);
    }
    return hash;
}

void settings_digest(const struct settings *settings, struct settings_digest *digest)
{
    memset(digest, 0, sizeof *digest);
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        const void *field = (const char *)settings + table[i].offset;
        if (table[i].scope == ALL_RANKS)
            digest->values[i] = table[i].kind == TEXT ? hash_list(field) : *(const uint64_t *)field;
    }
}

const char *settings_difference(const struct settings_digest *a, const struct settings_digest *b)
{
    for (size_t i = 0; i < SETTING_COUNT; i++)
        if (a->values[i] != b->values[i])
            return table[i].name;
    return NULL;
}

void settings_describe(int index, struct setting_description *description)
{
    const struct setting *setting = &table[index];
    *description = (struct setting_description){.name = setting->name,
                                                .fallback = setting->fallback,
                                                .help = setting->help,
                                                .value = typed_value(setting),
                                                .all_ranks = setting->scope == ALL_RANKS};
}
