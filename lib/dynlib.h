/* Shared libraries that are opened at run time, so that one binary serves machines with and without
 * them. Each is called through a table of its functions. */
#ifndef LIB_DYNLIB_H
#define LIB_DYNLIB_H

#include <pthread.h>

#include "lib/status.h"

struct dynlib_symbol {
    const char *name;
    void *slot; /* the function pointer to set */
};

/* Declare a table's field, and its dynlib_symbol. Both expand `name`, because a library's header
 * may map it to a versioned symbol. */
#define DYNLIB_FIELD(name) __typeof__(name) *(name);
#define DYNLIB_SYMBOL(table, name) {DYNLIB_QUOTE(name), &(table).name},
#define DYNLIB_QUOTE(symbol) #symbol

struct dynlib {
    const char *file;
    const char *title; /* for messages */
    const struct dynlib_symbol *symbols;
    size_t symbol_count;
    chorale_status if_too_old;     /* the status if a symbol is missing */
    chorale_status (*start)(void); /* runs once the table is filled; may be NULL */

    _Atomic chorale_status load_status; /* CHORALE_IN_PROGRESS until loading has been tried */
    char reason[MESSAGE_BYTES];
};

#define DYNLIB(file, title, symbols, if_too_old, start) \
    { \
        file, title, symbols, LENGTH(symbols), if_too_old, start, CHORALE_IN_PROGRESS, "" \
    }

/* Loads the library on the first call, and repeats that result on later ones. Returns
 * CHORALE_ERR_UNAVAILABLE if the file is missing. */
chorale_status dynlib_open(struct dynlib *library);

#endif
