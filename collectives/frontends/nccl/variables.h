/* Reads NCCL's variables, from the environment and then from its configuration files. */
#ifndef COLLECTIVES_FRONTENDS_NCCL_VARIABLES_H
#define COLLECTIVES_FRONTENDS_NCCL_VARIABLES_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

struct variable {
    STAILQ_ENTRY(variable) in_list;
    bool is_used;
    const char *value; /* trimmed, and not empty */
    char label[160];   /* for messages: the name, and the file and line if it is from one */
    char name[];
};

struct variables {
    STAILQ_HEAD(, variable) list;
    char error[512]; /* the first that was found, or empty */
};

/* Initialises `variables`. If `warns`, it logs a default file that exists but cannot be read. */
void variables_read(bool warns, struct variables *variables);
void variables_free(struct variables *variables);

/* Both return NULL if the variable is unset. The second marks it as used. */
struct variable *variables_find(const struct variables *variables, const char *name);
const struct variable *variables_use(struct variables *variables, const char *name);

/* Records an error, unless there already is one. */
__attribute__((format(printf, 2, 3))) void variables_fail(struct variables *variables,
                                                          const char *format, ...);

#endif
