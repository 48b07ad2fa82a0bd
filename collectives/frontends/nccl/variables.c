#include "collectives/frontends/nccl/variables.h"

#include <chorale/front.h>
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define PREFIX "NCCL_"
#define BLANKS " \t\r\n\f\v"
#define LINE_BYTES 4096
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct variable *variables_find(const struct variables *variables, const char *name)
{
    struct variable *variable;
    STAILQ_FOREACH (variable, &variables->list, in_list)
        if (strcmp(variable->name, name) == 0)
            break;
    return variable;
}

const struct variable *variables_use(struct variables *variables, const char *name)
{
    struct variable *variable = variables_find(variables, name);
    if (variable)
        variable->is_used = true;
    return variable;
}

void variables_fail(struct variables *variables, const char *format, ...)
{
    if (*variables->error)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(variables->error, sizeof variables->error, format, args);
    va_end(args);
}

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    for (size_t length = strlen(text); length && strchr(BLANKS, text[length - 1]);)
        text[--length] = '\0';
    return text;
}

static char *unquote(char *text)
{
    size_t length = strlen(text);
    if (length < 2 || !strchr("\"'", *text) || text[length - 1] != *text)
        return text;
    text[length - 1] = '\0';
    return trim(text + 1);
}

/* Adds NAME=value. `origin` goes into its label. The first value for a name wins. */
static void add(struct variables *variables, const char *assignment, const char *origin)
{
    size_t bytes = strlen(assignment) + 1;
    struct variable *variable = calloc(1, sizeof *variable + bytes);
    if (!variable) {
        variables_fail(variables, "out of memory for NCCL's variables");
        return;
    }
    char *value = memcpy(variable->name, assignment, bytes);
    for (char *letter = trim(strsep(&value, "=")); *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    variable->value = value ? unquote(trim(value)) : "";
    snprintf(variable->label, sizeof variable->label, "%s%s", variable->name, origin);
    if (variables_find(variables, variable->name) || !*variable->value)
        free(variable);
    else
        STAILQ_INSERT_TAIL(&variables->list, variable, in_list);
}

static void cut_comment(char *line)
{
    char *mark = strchr(line, '#');
    while (mark && mark > line && !strchr(BLANKS, mark[-1]))
        mark = strchr(mark + 1, '#');
    if (mark)
        *mark = '\0';
}

/* Returns whether the line is an assignment, a comment or blank. */
static bool read_line(struct variables *variables, char *line, const char *origin)
{
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    cut_comment(line);
    line = trim(line);
    if (strncasecmp(line, "export ", strlen("export ")) == 0)
        line = trim(line + strlen("export "));
    const char *end = line;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    bool is_assignment = end > line && end[strspn(end, BLANKS)] == '=';
    if (is_assignment)
        add(variables, line, origin);
    return is_assignment || !*line;
}

/* A line ends with LF, CR LF or CR. Returns false if it is too long or has a zero byte. */
static bool next_line(FILE *file, char line[LINE_BYTES])
{
    size_t length = 0;
    int letter;
    while ((letter = getc(file)) != EOF && letter != '\n' && letter != '\r') {
        if (!letter || length == LINE_BYTES - 1)
            return false;
        line[length++] = (char)letter;
    }
    line[length] = '\0';
    if (letter == '\r' && (letter = getc(file)) != '\n')
        ungetc(letter, file);
    return true;
}

/* Returns false, with errno set, if the file cannot be read. */
static bool read_file(struct variables *variables, const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    for (int number = 1; !feof(file) && !ferror(file); number++) {
        char line[LINE_BYTES], origin[PATH_MAX + 32];
        snprintf(origin, sizeof origin, " (line %d of %s)", number, path);
        if (!next_line(file, line) || !read_line(variables, line, origin)) {
            variables_fail(variables, "%.400s: line %d is not NAME=value in UTF-8", path, number);
            break;
        }
    }
    int error = ferror(file) ? errno : 0;
    fclose(file);
    errno = error;
    return !error;
}

static void read_default_file(struct variables *variables, const char *path, bool warns)
{
    if (read_file(variables, path) || errno == ENOENT || !warns)
        return;
    char warning[PATH_MAX + 100];
    snprintf(warning, sizeof warning, "%s cannot be read, and is ignored: %m", path);
    chorale_log(CHORALE_LOG_WARNING, warning);
}

void variables_read(bool warns, struct variables *variables)
{
    STAILQ_INIT(&variables->list);
    variables->error[0] = '\0';
    for (char **each = environ; each && *each; each++)
        if (strncmp(*each, PREFIX, strlen(PREFIX)) == 0)
            add(variables, *each, "");
    const struct variable *named = variables_use(variables, "NCCL_CONF_FILE");
    const char *home = getenv("HOME");
    char path[PATH_MAX];
    if (named && !read_file(variables, named->value))
        variables_fail(variables, "NCCL_CONF_FILE is \"%.400s\", which cannot be read: %m",
                       named->value);
    if (!named && home && snprintf(path, sizeof path, "%s/.nccl.conf", home) < PATH_MAX)
        read_default_file(variables, path, warns);
    read_default_file(variables, "/etc/nccl.conf", warns);
}

void variables_free(struct variables *variables)
{
    for (struct variable *variable; (variable = STAILQ_FIRST(&variables->list)); free(variable))
        STAILQ_REMOVE_HEAD(&variables->list, in_list);
}
