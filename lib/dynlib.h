/* Shared libraries that are opened at run time, so that one binary serves machines with and without
 * them. Each is called through a table of its functions. */
#ifndef LIB_DYNLIB_H
#define LIB_DYNLIB_H

#include <pthread.h>

#include "lib/status.h"

struct dynlib_symbol {
    const char *symbol;
    void *slot;
};

/* A header may rename a function to a versioned symbol, so both of these expand `name`. */
#define DYNLIB_FIELD(name) __typeof__(name) *(name);
#define DYNLIB_SYMBOL(table, name) {DYNLIB_QUOTE(name), &(table).name},
#define DYNLIB_QUOTE(symbol) #symbol

struct dynlib {
    const char *file, *title;
    const struct dynlib_symbol *bindings;
    size_t symbol_count;
    chorale_status if_too_old;
    chorale_status (*start)(void); /* runs once the table is filled; may be NULL */

    _Atomic chorale_status verdict; /* CHORALE_IN_PROGRESS until it has been tried */
    char reason[MESSAGE_BYTES];
};

#define DYNLIB(file, title, bindings, if_too_old, start) \
    { \
        file, title, bindings, LENGTH(bindings), if_too_old, start, CHORALE_IN_PROGRESS, "" \
    }

/* Tries once, and then repeats the answer. CHORALE_ERR_UNAVAILABLE if the file is missing. */
chorale_status dynlib_open(struct dynlib *library);

#endif
