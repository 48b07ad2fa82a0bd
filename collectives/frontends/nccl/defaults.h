/* Translates NCCL's variables into defaults for Chorale's settings. */
#ifndef COLLECTIVES_FRONTENDS_NCCL_DEFAULTS_H
#define COLLECTIVES_FRONTENDS_NCCL_DEFAULTS_H

#include <chorale/front.h>

#include "collectives/frontends/nccl/abi.h"
#include "collectives/frontends/nccl/variables.h"

#define MAX_DEFAULTS 20
#define DEFAULT_BYTES 512

struct defaults {
    struct variables variables;
    size_t count;
    bool has_ofi_request, keeps_to_sockets;
    chorale_default list[MAX_DEFAULTS + 1];
    char values[MAX_DEFAULTS][DEFAULT_BYTES], sources[MAX_DEFAULTS][DEFAULT_BYTES];
    const struct variable *comm_id; /* NCCL_COMM_ID, or NULL */
    bool caps_blocks;               /* NCCL_MAX_CTAS is set */
    int blocking;                   /* NCCL_COMM_BLOCKING, or NCCL_CONFIG_UNDEF_INT */
};

/* Between these two calls, the defaults apply to the ids and communicators that the calling thread
 * makes. `config` may be NULL. */
void defaults_begin(const ncclConfig_t *config, struct defaults *defaults);
void defaults_end(struct defaults *defaults);

/* The variables that have an effect, from 0 up, and NULL past the last. */
const char *defaults_variable_name(size_t index);

/* Whether a network's name, which may be NULL, is NCCL's for sockets. */
bool defaults_name_sockets(const char *network);

/* Reads a whole number, or a word such as `on` that a switch takes. */
bool defaults_read_number(const char *text, long *number);

#endif
