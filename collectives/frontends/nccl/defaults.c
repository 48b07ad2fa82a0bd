#include "collectives/frontends/nccl/defaults.h"

#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "collectives/frontends/nccl/abi.h"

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
    errno = 0;
    *number = strtol(text, &end, 0);
    return end != text && !*end && !errno;
}

/* Each word in `words` is followed by a space. */
static bool is_one_of(const char *value, const char *words)
{
    for (size_t length; *words; words += length + 1) {
        length = strcspn(words, " ");
        if (strlen(value) == length && strncasecmp(value, words, length) == 0)
            return true;
    }
    return false;
}

#define YES "true yes y on enable enabled "
#define NO "false no n off disable disabled "

/* Each convert_*() writes an NCCL variable's value in the syntax of Chorale's setting. It returns
 * NULL, or a description of the valid values. A bad value that is passed through is refused by the
 * library, also under the NCCL variable's name. */

static const char *convert_verbatim(const char *value, char *text)
{
    append(text, "%s", value);
    return NULL;
}

static const char *convert_number(const char *value, char *text)
{
    long number;
    return convert_verbatim(read_integer(value, &number) && number < 0 ? "auto" : value, text);
}

/* The retry count of a queue pair has three bits, but NCCL takes any number. */
static const char *convert_retries(const char *value, char *text)
{
    long number;
    return convert_number(read_integer(value, &number) && number > 7 ? "7" : value, text);
}

static const char *convert_limit(const char *value, char *text)
{
    long number;
    return convert_verbatim(read_integer(value, &number) && number < 1 ? "auto" : value, text);
}

/* NCCL's names are prefixes, unless they or the list start with `=`. They also need not exist,
 * unlike Chorale's plain names, so even an exact one becomes a shell pattern, as in [m]lx5_0.
 * A port follows its device after a colon. */
static const char *convert_names(const char *value, char *text)
{
    bool are_exact = memchr(value, '=', strspn(value, "^= "));
    for (const char *comma = ""; *(value += strspn(value, ", \t")); comma = ",") {
        size_t marks = strspn(value, "^= ");
        bool is_exact = are_exact || memchr(value, '=', marks);
        append(text, "%s%s", comma, memchr(value, '^', marks) ? "^" : "");
        value += marks;
        int name = (int)strcspn(value, ":, \t"), port = (int)strcspn(value, ", \t") - name;
        if (!name)
            return "a list of names";
        if (is_exact)
            append(text, "[%c]%.*s", *value, name + port - 1, value + 1);
        else
            append(text, "%.*s*%.*s", name, value, port, value + name);
        value += name + port;
    }
    return *text ? NULL : "a list of names";
}

static const char *convert_exponent(const char *value, char *text)
{
    long exponent;
    if (!read_integer(value, &exponent) || exponent < 0)
        return "a whole number from 0 to 31";
    if (exponent == 0 || exponent > 31)
        return convert_verbatim("none", text);
    /* Integer arithmetic, because %f would use the locale's decimal point. */
    append(text, "%ld.%06ldms", (4096L << exponent) / 1000000, (4096L << exponent) % 1000000);
    return NULL;
}

static const char *convert_level(const char *value, char *text)
{
    if (is_one_of(value, "info trace debug 1 " YES))
        return convert_verbatim("info", text);
    if (is_one_of(value, "none version error warn warning abort 0 " NO))
        return convert_verbatim("warn", text);
    return "one of NONE, VERSION, WARN, INFO and TRACE";
}

/* Many job scripts set it, so it allows only what changes no result. 2 is NCCL's own default. */
static const char *convert_nvls(const char *value, char *text)
{
    return convert_verbatim(is_one_of(value, "2 auto ") ? "off" : value, text);
}

static const struct translation {
    const char *variable, *setting;
    const char *(*convert)(const char *value, char *text);
} translations[] = {
    {"NCCL_SOCKET_IFNAME", "CHORALE_IFNAME", convert_names},
    {"NCCL_IB_HCA", "CHORALE_IB_DEVICES", convert_names},
    {"NCCL_IB_GID_INDEX", "CHORALE_IB_GID_INDEX", convert_number},
    {"NCCL_IB_TC", "CHORALE_IB_TRAFFIC_CLASS", convert_number},
    {"NCCL_IB_SL", "CHORALE_IB_SERVICE_LEVEL", convert_number},
    {"NCCL_IB_TIMEOUT", "CHORALE_IB_TIMEOUT", convert_exponent},
    {"NCCL_IB_RETRY_CNT", "CHORALE_IB_RETRIES", convert_retries},
    {"NCCL_MAX_CTAS", "CHORALE_MAX_BLOCKS", convert_limit},
    {"NCCL_NVLS_ENABLE", "CHORALE_MULTICAST", convert_nvls},
    {"NCCL_DEBUG", "CHORALE_LOG", convert_level},
    {"NCCL_DEBUG_FILE", "CHORALE_LOG_FILE", convert_verbatim},
    {"NCCL_GRAPH_MIXING_SUPPORT", "CHORALE_ORDER_GRAPHS", convert_verbatim},
    {"NCCL_GRAPH_REGISTER", "CHORALE_GRAPH_REGISTER", convert_verbatim},
};

_Static_assert(LENGTH(translations) + 7 <= MAX_DEFAULTS, "translate() adds seven more");

/* Adds a default, and returns the buffer for its value. If a setting gets two, the first wins. */
static char *add(struct defaults *defaults, const char *setting, const char *source)
{
    char *value = defaults->values[defaults->count], *copy = defaults->sources[defaults->count];
    append(copy, "%s", source ? source : "");
    defaults->list[defaults->count++] = (chorale_default){setting, value, source ? copy : NULL};
    return value;
}

static const struct variable *use_unless_auto(struct variables *variables, const char *name)
{
    const struct variable *variable = variables_use(variables, name);
    return variable && !is_one_of(variable->value, "auto ") ? variable : NULL;
}

static void refuse_value(struct variables *variables, const struct variable *variable,
                         const char *expected)
{
    variables_fail(variables, "%s is \"%.200s\", but must be %s", variable->label, variable->value,
                   expected);
}

const char *defaults_variable_name(size_t index)
{
    static const char *const others[] = {"NCCL_IB_DISABLE", "NCCL_P2P_DISABLE",
                                         "NCCL_NET",        "NCCL_NET_PLUGIN",
                                         "NCCL_COMM_ID",    "NCCL_COMM_BLOCKING"};
    if (index < LENGTH(translations))
        return translations[index].variable;
    return index - LENGTH(translations) < LENGTH(others) ? others[index - LENGTH(translations)]
                                                         : NULL;
}

bool defaults_read_number(const char *text, long *number)
{
    if (read_integer(text, number))
        return true;
    *number = is_one_of(text, YES);
    return is_one_of(text, YES NO);
}

static int read_switch(struct variables *variables, const struct variable *variable)
{
    long number;
    if (variable && defaults_read_number(variable->value, &number))
        return number != 0;
    if (variable)
        refuse_value(variables, variable, "1 or 0, or a word such as true or false");
    return NCCL_CONFIG_UNDEF_INT;
}

static void translate_one(const struct translation *translation, struct defaults *defaults)
{
    const struct variable *variable = use_unless_auto(&defaults->variables, translation->variable);
    if (!variable)
        return;
    char text[DEFAULT_BYTES] = "", source[DEFAULT_BYTES] = "";
    const char *expected = translation->convert(variable->value, text);
    append(source, "%s=%s", variable->label, variable->value);
    if (expected)
        refuse_value(&defaults->variables, variable, expected);
    else
        append(add(defaults, translation->setting, source), "%s", text);
}

bool defaults_name_sockets(const char *network)
{
    return network && is_one_of(network, "Socket ");
}

static void add_source(const char *label, const char *value, char *sources)
{
    sources[strcspn(sources, "=")] = '\0';
    append(sources, "%s%s=%s", *sources ? " or " : "", label, value);
}

static bool is_disabled(const char *name, struct variables *variables, char *sources)
{
    const struct variable *variable = use_unless_auto(variables, name);
    if (read_switch(variables, variable) != 1)
        return false;
    add_source(variable->label, variable->value, sources);
    return true;
}

static void exclude_transports(const char *network, struct defaults *defaults)
{
    struct variables *variables = &defaults->variables;
    char sources[DEFAULT_BYTES] = "";
    const bool lacks_ib = is_disabled("NCCL_IB_DISABLE", variables, sources);
    const bool lacks_p2p = is_disabled("NCCL_P2P_DISABLE", variables, sources);
    const struct variable *net = variables_find(variables, "NCCL_NET");
    defaults->keeps_to_sockets = defaults_name_sockets(net ? net->value : network);
    if (defaults->keeps_to_sockets) {
        variables_use(variables, "NCCL_NET");
        add_source(net ? net->label : "config.netName", "Socket", sources);
    }
    if (*sources)
        append(add(defaults, "CHORALE_TRANSPORT", sources), "^%s%s", lacks_p2p ? "cuda_ipc," : "",
               defaults->keeps_to_sockets ? "ib,ucx,ofi"
               : lacks_ib                 ? "ib,ucx"
                                          : "");
}

/* The plugin takes whatever provider libfabric has, so the request allows all of them. */
static void translate_ofi_plugin(struct defaults *defaults)
{
    static const char *const names[] = {"NCCL_NET", "NCCL_NET_PLUGIN"};
    char source[DEFAULT_BYTES] = "";
    for (size_t i = 0; i < LENGTH(names); i++) {
        const struct variable *variable = variables_find(&defaults->variables, names[i]);
        if (!variable || !(is_one_of(variable->value, "ofi ") ||
                           fnmatch("*-ofi*", variable->value, FNM_CASEFOLD) == 0 ||
                           strcasestr(variable->value, "libfabric")))
            continue;
        variables_use(&defaults->variables, names[i]);
        if (!*source)
            append(source, "%s=%s", variable->label, variable->value);
    }
    if (*source)
        append(add(defaults, "CHORALE_OFI_PROVIDERS", source), "*");
    defaults->has_ofi_request = *source;
}

static void translate(const ncclConfig_t *config, struct defaults *defaults)
{
    struct variables *variables = &defaults->variables;
    for (size_t i = 0; i < LENGTH(translations); i++)
        translate_one(&translations[i], defaults);
    exclude_transports(config ? config->netName : NULL, defaults);
    translate_ofi_plugin(defaults);
    if (config && config->trafficClass >= 0)
        append(add(defaults, "CHORALE_IB_TRAFFIC_CLASS", "config.trafficClass"), "%d",
               config->trafficClass);
    append(add(defaults, "CHORALE_COPY_OVERLAPS", NULL), "on");
    /* The framework has its own timeout, and decides how to exit once it has polled a failure. */
    append(add(defaults, "CHORALE_TIMEOUT", NULL), "none");
    append(add(defaults, "CHORALE_ON_ERROR", NULL), "exit_unless_polled");
    defaults->comm_id = use_unless_auto(variables, "NCCL_COMM_ID");
    defaults->caps_blocks = use_unless_auto(variables, "NCCL_MAX_CTAS");
    defaults->blocking = read_switch(variables, use_unless_auto(variables, "NCCL_COMM_BLOCKING"));
    if (*variables->error)
        defaults->list[defaults->count++] = (chorale_default){"", NULL, variables->error};
}

/* Container images and build systems set these, and NCCL does not read them either. */
static bool is_for_builds(const char *name)
{
    static const char *const patterns[] = {"NCCL_VERSION", "NCCL_HOME", "NCCL_ROOT", "NCCL_*_DIR"};
    for (size_t i = 0; i < LENGTH(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

/* With RTLD_NOLOAD, dlopen() sets an error only if there is no such library. */
static bool is_installed(const char *library)
{
    dlerror();
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (handle)
        dlclose(handle);
    return !dlerror();
}

static void log_first_use(const struct defaults *defaults)
{
    char text[DEFAULT_BYTES] = "";
    append(text, "Chorale %d.%d.%d stands in for NCCL %d", CHORALE_VERSION_MAJOR,
           CHORALE_VERSION_MINOR, CHORALE_VERSION_PATCH, NCCL_VERSION_CODE);
    chorale_log(CHORALE_LOG_INFO, text);
    for (const chorale_default *each = defaults->list; each->source; each++) {
        snprintf(text, sizeof text, "%.*s gives %s=%s, unless that is set",
                 (int)strcspn(each->source, "="), each->source, each->setting, each->value);
        chorale_log(CHORALE_LOG_INFO, text);
    }
    if (!defaults->has_ofi_request && is_installed("libnccl-net.so"))
        chorale_log(CHORALE_LOG_WARNING,
                    "NCCL's network plugin libnccl-net.so is ignored; EFA and Slingshot need none");
    const char *const heading = "these NCCL variables are ignored:";
    for (const struct variable *each = STAILQ_FIRST(&defaults->variables.list); each;) {
        snprintf(text, sizeof text, "%s", heading);
        for (; each && strlen(text) < DEFAULT_BYTES - 128; each = STAILQ_NEXT(each, in_list))
            if (!each->is_used && !is_for_builds(each->name))
                append(text, " %s", each->name);
        if (strcmp(text, heading) != 0)
            chorale_log(CHORALE_LOG_WARNING, text);
    }
}

void defaults_begin(const ncclConfig_t *config, struct defaults *defaults)
{
    static atomic_flag has_begun = ATOMIC_FLAG_INIT;
    bool is_first = !atomic_flag_test_and_set(&has_begun);
    *defaults = (struct defaults){0};
    variables_read(is_first, &defaults->variables);
    translate(config, defaults);
    chorale_defaults_set(defaults->list); /* a bad value fails the call that follows */
    if (is_first)
        log_first_use(defaults);
}

void defaults_end(struct defaults *defaults)
{
    chorale_defaults_set(NULL);
    variables_free(&defaults->variables);
}

void ncclResetDebugInit(void)
{
    struct defaults defaults;
    defaults_begin(NULL, &defaults);
    defaults_end(&defaults);
}

extern __typeof__(ncclResetDebugInit) ncclResetDebugInitInternal
    __attribute__((alias("ncclResetDebugInit")));
