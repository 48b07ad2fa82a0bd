#include "collectives/nccl/variables.h"

#include <chorale/front.h>
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define PREFIX "NCCL_"
#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static struct variable **find(struct variables *variables, const char *name)
{
    struct variable **link = &variables->first;
    while (*link && strcmp((*link)->name, name) != 0)
        link = &(*link)->next;
    return link;
}

const char *variables_take(struct variables *variables, const char *name)
{
    struct variable *variable = *find(variables, name);
    if (variable)
        variable->is_used = true;
    return variable ? variable->value : NULL;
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

/* Takes NAME=value. The first value for a name stays. */
static void add(struct variables *variables, const char *assignment)
{
    size_t bytes = strlen(assignment) + 1;
    struct variable *variable = calloc(1, sizeof *variable + bytes);
    if (!variable)
        return;
    char *value = memcpy(variable->name, assignment, bytes);
    for (char *letter = trim(strsep(&value, "=")); *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    variable->value = value ? unquote(trim(value)) : "";
    struct variable **link = find(variables, variable->name);
    if (*link || !*variable->value)
        free(variable);
    else
        *link = variable;
}

static void cut_comment(char *line)
{
    char *mark = strchr(line, '#');
    while (mark && mark > line && !strchr(BLANKS, mark[-1]))
        mark = strchr(mark + 1, '#');
    if (mark)
        *mark = '\0';
}

/* Returns whether the line makes sense. */
static bool read_line(struct variables *variables, char *line)
{
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    cut_comment(line);
    line = trim(line);
    if (strncasecmp(line, "export ", strlen("export ")) == 0)
        line = trim(line + strlen("export "));
    bool is_assignment = strchr(line, '=') && isalpha((unsigned char)*line);
    if (is_assignment)
        add(variables, line);
    return is_assignment || !*line;
}

static void read_file(struct variables *variables, const char *path, bool must_exist, bool warns)
{
    char warning[PATH_MAX + 100] = "";
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t capacity = 0;
    ssize_t length;
    for (int number = 1; file && (length = getline(&line, &capacity, file)) >= 0; number++)
        if ((memchr(line, 0, (size_t)length) || !read_line(variables, line)) && !*warning)
            snprintf(warning, sizeof warning,
                     "%s: line %d is not NAME=value in UTF-8, and is ignored", path, number);
    if (file ? ferror(file) : must_exist || errno != ENOENT)
        snprintf(warning, sizeof warning, "%s cannot be read, and is ignored: %m", path);
    if (*warning && warns)
        chorale_log(CHORALE_LOG_WARNING, warning);
    free(line);
    if (file)
        fclose(file);
}

void variables_read(bool warns, struct variables *variables)
{
    for (char **each = environ; each && *each; each++)
        if (strncmp(*each, PREFIX, strlen(PREFIX)) == 0)
            add(variables, *each);
    const char *named = variables_take(variables, "NCCL_CONF_FILE"), *home = getenv("HOME");
    char path[PATH_MAX];
    if (named)
        read_file(variables, named, true, warns);
    else if (home && snprintf(path, sizeof path, "%s/.nccl.conf", home) < PATH_MAX)
        read_file(variables, path, false, warns);
    read_file(variables, "/etc/nccl.conf", false, warns);
}

void variables_free(struct variables *variables)
{
    for (struct variable *variable; (variable = variables->first); free(variable))
        variables->first = variable->next;
}
