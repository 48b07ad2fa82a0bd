/* What NCCL's variables mean for Chorale's settings. */
#ifndef COLLECTIVES_FRONTENDS_NCCL_DEFAULTS_H
#define COLLECTIVES_FRONTENDS_NCCL_DEFAULTS_H

#include <chorale/front.h>

#include "collectives/frontends/nccl/variables.h"

#define MOST_DEFAULTS 17
#define DEFAULT_BYTES 512

struct defaults {
    struct variables variables;
    size_t count;
    chorale_default list[MOST_DEFAULTS + 1];
    char values[MOST_DEFAULTS][DEFAULT_BYTES], sources[MOST_DEFAULTS][DEFAULT_BYTES];
    const struct variable *comm_id; /* or NULL */
    bool caps_blocks;
    int blocking; /* or NCCL_CONFIG_UNDEF_INT */
};

/* Between these two they hold for the ids and communicators that the calling thread makes.
 * `traffic_class` is a config's, or negative. */
void defaults_begin(int traffic_class, struct defaults *defaults);
void defaults_end(struct defaults *defaults);

#endif
