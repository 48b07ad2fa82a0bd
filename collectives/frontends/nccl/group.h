/* What NCCL's groups add to Chorale's: their end repeats how the calls in them have fared. */
#ifndef COLLECTIVES_FRONTENDS_NCCL_GROUP_H
#define COLLECTIVES_FRONTENDS_NCCL_GROUP_H

#include <stdbool.h>

#include "collectives/frontends/nccl/results.h"

bool group_is_open(void);

/* Returns `result`. A failure keeps the open group, if there is one, from running. */
ncclResult_t group_note_call(ncclResult_t result);

/* The same for work that may go on in the background, which only a group's end reports. */
ncclResult_t group_note_progress(ncclResult_t result);

#endif
