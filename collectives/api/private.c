#include "collectives/api/private.h"

#include "collectives/api/checks.h"
#include "collectives/api/split.h"

chorale_status chorale_private_gauge_create(chorale_comm *parent, size_t capacity,
                                            chorale_comm **comm)
{
    chorale_status status = comm_check(__func__, parent);
    if (status == CHORALE_OK && (parent->ctx.job.size < 2 || capacity > MAX_PUT_BENCH_BYTES))
        return fail(CHORALE_ERR_ARGUMENT, "a put takes at least 2 ranks, and at most 64 GiB");
    return status == CHORALE_OK ? comm_split(parent, 0, 0, NULL, max_u64(capacity, 1), comm)
                                : status;
}

chorale_status chorale_private_gauge_put(chorale_comm *comm, const void *send, void *recv,
                                         size_t bytes)
{
    if (max_u64(bytes, 1) > comm->init.put_bench_bytes)
        return fail(CHORALE_ERR_ARGUMENT, "the benchmark has no room for %zu bytes", bytes);
    chorale_status status = put_bench_put(&comm->put_bench, send, recv, bytes);
    return status == CHORALE_OK ? status : job_fail(&comm->ctx.job, status);
}
