#include "collectives/nccl/defaults.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "collectives/nccl/abi.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

__attribute__((format(printf, 2, 3))) static void append(char text[DEFAULT_BYTES],
                                                         const char *format, ...)
{
    size_t used = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + used, DEFAULT_BYTES - used, format, args);
    va_end(args);
}

static bool read_integer(const char *text, long *number)
{
    char *end;
    *number = strtol(text, &end, 0);
    return end != text && !*end;
}

/* Each of these spells a value of NCCL's as one of Chorale's. What makes no sense is passed on, to
 * be refused under its own name. */

static void spell_as_it_is(const char *value, char *text)
{
    append(text, "%s", value);
}

static void spell_number(const char *value, char *text)
{
    long number;
    spell_as_it_is(read_integer(value, &number) && number < 0 ? "auto" : value, text);
}

/* The field has three bits, but NCCL takes any number. */
static void spell_retries(const char *value, char *text)
{
    long number;
    spell_number(read_integer(value, &number) && number > 7 ? "7" : value, text);
}

static void spell_cap(const char *value, char *text)
{
    long number;
    spell_as_it_is(read_integer(value, &number) && number < 1 ? "auto" : value, text);
}

/* Names are prefixes unless the list has `=` in front, and need not exist, so all become patterns.
 * A port follows its device after a colon. */
static void spell_names(const char *value, char *text)
{
    size_t marks = strspn(value, "^=");
    bool is_exact = memchr(value, '=', marks);
    append(text, "%s", memchr(value, '^', marks) ? "^" : "");
    const char *comma = "";
    for (value += marks; *(value += strspn(value, ", "));
         value += strcspn(value, ", "), comma = ",") {
        int name = (int)strcspn(value, ":, "), port = (int)strcspn(value, ", ") - name;
        if (is_exact && name)
            append(text, "%s[%c]%.*s", comma, *value, name + port - 1, value + 1);
        else
            append(text, "%s%.*s*%.*s", comma, name, value, port, value + name);
    }
}

static void spell_exponent(const char *value, char *text)
{
    long exponent;
    if (!read_integer(value, &exponent) || exponent < 0)
        spell_as_it_is(value, text);
    else if (exponent == 0 || exponent > 31)
        spell_as_it_is("none", text);
    else /* in whole numbers, whatever the locale */
        append(text, "%ld.%06ldms", (4096L << exponent) / 1000000, (4096L << exponent) % 1000000);
}

static void spell_level(const char *value, char *text)
{
    bool is_chatty = strcasecmp(value, "info") == 0 || strcasecmp(value, "trace") == 0;
    spell_as_it_is(is_chatty ? "info" : "warn", text);
}

static const struct translation {
    const char *variable, *setting;
    void (*spell)(const char *value, char *text);
} translations[] = {
    {"NCCL_SOCKET_IFNAME", "CHORALE_IFNAME", spell_names},
    {"NCCL_IB_HCA", "CHORALE_IB_DEVICES", spell_names},
    {"NCCL_IB_GID_INDEX", "CHORALE_IB_GID_INDEX", spell_number},
    {"NCCL_IB_TC", "CHORALE_IB_TRAFFIC_CLASS", spell_number},
    {"NCCL_IB_SL", "CHORALE_IB_SERVICE_LEVEL", spell_number},
    {"NCCL_IB_TIMEOUT", "CHORALE_IB_TIMEOUT", spell_exponent},
    {"NCCL_IB_RETRY_CNT", "CHORALE_IB_RETRIES", spell_retries},
    {"NCCL_MAX_CTAS", "CHORALE_MAX_BLOCKS", spell_cap},
    {"NCCL_DEBUG", "CHORALE_LOG", spell_level},
    {"NCCL_DEBUG_FILE", "CHORALE_LOG_FILE", spell_as_it_is},
    {"NCCL_GRAPH_MIXING_SUPPORT", "CHORALE_ORDER_GRAPHS", spell_as_it_is},
};

_Static_assert(LENGTH(translations) + 4 <= MOST_DEFAULTS, "translate() adds four more");

/* Returns the room for its value. Of two for one setting, the first counts. */
static char *add(struct defaults *defaults, const char *setting, const char *source)
{
    char *value = defaults->values[defaults->count];
    defaults->list[defaults->count++] = (chorale_default){setting, value, source};
    return value;
}

/* A value that is no number stays unused, and so is reported. */
static int take_switch(struct variables *variables, const char *name)
{
    for (struct variable *each = variables->first; each; each = each->next) {
        long number;
        if (strcmp(each->name, name) == 0 && (each->is_used = read_integer(each->value, &number)))
            return number != 0;
    }
    return NCCL_CONFIG_UNDEF_INT;
}

static void translate(int traffic_class, struct defaults *defaults)
{
    struct variables *variables = &defaults->variables;
    for (const struct translation *each = translations; each < translations + LENGTH(translations);
         each++) {
        const char *value = variables_take(variables, each->variable);
        if (value)
            each->spell(value, add(defaults, each->setting, each->variable));
    }
    bool no_ib = take_switch(variables, "NCCL_IB_DISABLE") == 1;
    bool no_p2p = take_switch(variables, "NCCL_P2P_DISABLE") == 1;
    if (no_ib || no_p2p)
        append(add(defaults, "CHORALE_TRANSPORT", no_ib ? "NCCL_IB_DISABLE" : "NCCL_P2P_DISABLE"),
               "^%s%s", no_p2p ? "cuda_ipc," : "", no_ib ? "ib,ucx" : "");
    if (traffic_class >= 0)
        append(add(defaults, "CHORALE_IB_TRAFFIC_CLASS", "config.trafficClass"), "%d",
               traffic_class);
    append(add(defaults, "CHORALE_ORDER_GRAPHS", NULL), "on");
    append(add(defaults, "CHORALE_TIMEOUT", NULL), "none"); /* the framework owns the deadline */
    defaults->caps_blocks = variables_take(variables, "NCCL_MAX_CTAS");
    defaults->blocking = take_switch(variables, "NCCL_COMM_BLOCKING");
}

/* Images and build systems set these, and NCCL does not read them either. */
static bool is_for_builds(const char *name)
{
    static const char *const patterns[] = {"NCCL_VERSION", "NCCL_HOME", "NCCL_ROOT", "NCCL_*_DIR"};
    for (size_t i = 0; i < LENGTH(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

/* Asked not to load it, dlopen() gives an error only if there is no such library. */
static bool is_installed(const char *library)
{
    dlerror();
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (handle)
        dlclose(handle);
    return !dlerror();
}

static void introduce(const struct defaults *defaults)
{
    char text[DEFAULT_BYTES] = "";
    append(text, "Chorale %d.%d.%d stands in for NCCL %d", CHORALE_VERSION_MAJOR,
           CHORALE_VERSION_MINOR, CHORALE_VERSION_PATCH, NCCL_VERSION_CODE);
    chorale_log(CHORALE_LOG_INFO, text);
    for (const chorale_default *each = defaults->list; each->source; each++) {
        snprintf(text, sizeof text, "%s gives %s=%s, unless that is set", each->source,
                 each->setting, each->value);
        chorale_log(CHORALE_LOG_INFO, text);
    }
    if (is_installed("libnccl-net.so"))
        chorale_log(CHORALE_LOG_WARNING, "NCCL's network plugin libnccl-net.so is ignored");
    const char *const heading = "these NCCL variables are ignored:";
    for (const struct variable *each = defaults->variables.first; each;) {
        snprintf(text, sizeof text, "%s", heading);
        for (; each && strlen(text) < DEFAULT_BYTES - 128; each = each->next)
            if (!each->is_used && !is_for_builds(each->name))
                append(text, " %s", each->name);
        if (strcmp(text, heading) != 0)
            chorale_log(CHORALE_LOG_WARNING, text);
    }
}

void defaults_begin(int traffic_class, struct defaults *defaults)
{
    static atomic_flag has_begun = ATOMIC_FLAG_INIT;
    bool is_first = !atomic_flag_test_and_set(&has_begun);
    *defaults = (struct defaults){0};
    variables_read(is_first, &defaults->variables);
    translate(traffic_class, defaults);
    chorale_defaults_set(defaults->list); /* a bad value fails the call that follows */
    if (is_first)
        introduce(defaults);
}

void defaults_end(struct defaults *defaults)
{
    chorale_defaults_set(NULL);
    variables_free(&defaults->variables);
}

void ncclResetDebugInit(void)
{
    struct defaults defaults;
    defaults_begin(-1, &defaults);
    defaults_end(&defaults);
}

extern __typeof__(ncclResetDebugInit) ncclResetDebugInitInternal
    __attribute__((alias("ncclResetDebugInit")));
