/* NCCL's groups, on top of Chorale's. Unlike chorale_group_end(), ncclGroupEnd() also returns the
 * failure of any call in the group, and then runs none of the calls. */
#ifndef COLLECTIVES_FRONTENDS_NCCL_GROUP_H
#define COLLECTIVES_FRONTENDS_NCCL_GROUP_H

#include <stdbool.h>

#include "collectives/frontends/nccl/results.h"

bool group_is_open(void);

/* Records a call's result in the open group, if there is one, and returns it. */
ncclResult_t group_record(ncclResult_t result);

/* The same for a call that may return ncclInProgress. In a group that becomes ncclSuccess, and the
 * group's end returns ncclInProgress. */
ncclResult_t group_record_progress(ncclResult_t result);

#endif
