/* Splits and shrinks that a front has refused. */
#include "collectives/comm/comm.h"

static chorale_status describe(const char *reason)
{
    return fail(CHORALE_ERR_ARGUMENT, "%s", reason ? reason : "a bad argument");
}

chorale_status chorale_comm_decline_split(chorale_comm *parent, const char *reason)
{
    return parent ? comm_decline_split(parent, describe(reason)) : describe(reason);
}

chorale_status chorale_comm_decline_shrink(chorale_comm *parent, const char *reason)
{
    bool is_built = parent && comm_await_start(parent) == CHORALE_OK;
    chorale_status status = describe(reason);
    if (is_built)
        shrinks_note_refusal(&parent->ctx.job, NULL);
    return status;
}
