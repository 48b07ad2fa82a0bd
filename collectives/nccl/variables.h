/* NCCL's variables, from the environment and then from its configuration files. */
#ifndef COLLECTIVES_NCCL_VARIABLES_H
#define COLLECTIVES_NCCL_VARIABLES_H

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed. */
struct variables {
    struct variable {
        struct variable *next;
        bool is_used;
        const char *value; /* trimmed, and not empty */
        char name[];
    } * first;
};

/* A line that makes no sense, or a named file that cannot be read, gets a warning if `warns`. */
void variables_read(bool warns, struct variables *variables);
void variables_free(struct variables *variables);

/* The value, or NULL. It counts as used from then on. */
const char *variables_take(struct variables *variables, const char *name);

#endif
