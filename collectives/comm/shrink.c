/* Every survivor knows who the others are, so it needs only an invitation, which the lowest of them
 * hands out. The usual start-up follows. */
#include <stdlib.h>

#include "bootstrap/census.h"
#include "bootstrap/usher.h"
#include "collectives/comm/comm.h"

/* Fills in the plan's seat and lineage, and gives the lowest rank that stays. */
static chorale_status count_survivors(const chorale_comm *parent, const int *excluded, int count,
                                      struct creation *plan, uint32_t *lowest)
{
    static const char function[] = "chorale_comm_shrink";
    const struct job *job = &parent->shop.job;
    chorale_status status = CHORALE_OK;
    for (int i = 0; i < count && status == CHORALE_OK; i++) {
        status = comm_check_rank(function, parent, "an excluded rank", excluded[i]);
        if (excluded[i] == (int)job->rank)
            return fail(CHORALE_ERR_ARGUMENT, "%s: rank %u excludes itself", function, job->rank);
    }
    bool *is_out = status == CHORALE_OK ? calloc(job->size, sizeof *is_out) : NULL;
    if (!is_out)
        return status == CHORALE_OK ? fail_memory("the shrink") : status;
    for (int i = 0; i < count; i++)
        is_out[excluded[i]] = true;
    for (uint32_t rank = job->size; rank--;) {
        if (is_out[rank])
            continue;
        plan->seat.size++;
        plan->seat.rank += rank < job->rank;
        *lowest = rank;
    }
    plan->lineage = hash_bytes(HASH_START, is_out, job->size * sizeof *is_out);
    free(is_out);
    return CHORALE_OK;
}

chorale_status chorale_comm_shrink(chorale_comm *parent, const int *excluded, int count,
                                   const chorale_config *config, chorale_comm **comm)
{
    if (!comm)
        return refuse_null(__func__, "comm");
    *comm = NULL;
    if (!parent || (count && !excluded))
        return refuse_null(__func__, parent ? "excluded" : "parent");
    if (count < 0)
        return fail(CHORALE_ERR_ARGUMENT, "%s: count is %d", __func__, count);
    struct creation plan = {.parent = parent};
    uint32_t lowest = 0;
    comm_hold(parent);
    parent->splits++;
    chorale_status status = comm_await_start(parent);
    if (status == CHORALE_OK)
        status = count_survivors(parent, excluded, count, &plan, &lowest);
    if (status == CHORALE_OK)
        status = creation_inherit(__func__, parent, config, &plan.wishes);
    if (status == CHORALE_OK && fault_status(&parent->shop.job.fault) != CHORALE_OK)
        comm_revoke(parent); /* which lets its streams go on */
    if (status == CHORALE_OK)
        status = usher_ask(&parent->shop.job, OCCASION_SHRINK, lowest, plan.seat.size, -1,
                           &plan.seat.invitation);
    if (status == CHORALE_OK)
        return creation_start(&plan, comm);
    creation_release_parent(&plan);
    return status;
}

chorale_status chorale_comm_lost_ranks(chorale_comm *comm, int *ranks, int *count)
{
    if (comm && (!ranks || !count))
        return refuse_null(__func__, ranks ? "count" : "ranks");
    chorale_status status = comm_check(__func__, comm);
    if (status != CHORALE_OK)
        return status;
    comm_hold(comm);
    status = census_take(&comm->shop.job, ranks, count);
    comm_drop(comm);
    return status;
}
