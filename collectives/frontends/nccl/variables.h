/* NCCL's variables, from the environment and then from its configuration files. */
#ifndef COLLECTIVES_FRONTENDS_NCCL_VARIABLES_H
#define COLLECTIVES_FRONTENDS_NCCL_VARIABLES_H

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed. */
struct variables {
    struct variable {
        struct variable *next;
        bool is_used;
        const char *value; /* trimmed, and not empty */
        char label[160];   /* the name, and the line of any file that it is from */
        char name[];
    } * first;
    char mistake[512]; /* the first that was found */
};

/* A file that the user has not named, and that cannot be read, gets a warning if `warns`. */
void variables_read(bool warns, struct variables *variables);
void variables_free(struct variables *variables);

/* NULL if it is unset. It counts as used from then on. */
const struct variable *variables_take(struct variables *variables, const char *name);

/* Notes a mistake. */
__attribute__((format(printf, 2, 3))) void variables_refuse(struct variables *variables,
                                                            const char *format, ...);

#endif
