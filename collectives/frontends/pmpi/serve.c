#include "collectives/frontends/pmpi/serve.h"

#include "collectives/frontends/pmpi/gpu_ranks.h"
#include "collectives/frontends/pmpi/process.h"
#include "collectives/frontends/pmpi/requests.h"

static const char *name_of(const struct mpi_call *call)
{
    return collective_traits[call->collective].names[call->is_nonblocking];
}

/* Returns whether the call is served, having started the communicator if this is its first. */
static bool take(struct mpi_call *call, struct comm *comm, struct operation *operation)
{
    operation_read(call, comm->rank, comm->size, operation);
    if (call->route == SERVED && comm->phase == COMM_UNUSED && !call_is_local(call, comm->size))
        comm_start(comm, name_of(call), !call->is_nonblocking);
    if (comm->phase == COMM_PASSED)
        call->route = comm->route;
    return call->route == SERVED;
}

static chorale_status issue(const struct mpi_call *call, struct comm *comm,
                            const struct operation *operation)
{
    if (call_is_local(call, comm->size))
        return operation_issue(operation, NULL, NULL);
    chorale_status status = comm->phase == COMM_READY ? CHORALE_OK : comm_await_start(comm, true);
    /* With no earlier request left, only this thread will call MPI_Reduce_local. */
    if (status == CHORALE_OK && operation->combiner != BY_CHORALE && comm_has_requests(comm))
        status = chorale_comm_sync(comm->peers->host);
    return status == CHORALE_OK ? gpu_ranks_run_if_agreed(comm->peers, operation) : status;
}

static chorale_status run(const struct mpi_call *call, struct comm *comm,
                          struct operation *operation)
{
    chorale_status status = operation_prepare(call, operation);
    return operation_finish(operation,
                            status == CHORALE_OK ? issue(call, comm, operation) : status);
}

static chorale_status post(struct mpi_call *call, struct comm *comm)
{
    struct request *request = request_take();
    if (!request)
        return chorale_error_set(CHORALE_ERR_SYSTEM, NO_REQUEST_MESSAGE);
    if (!take(call, comm, &request->operation)) {
        request_give_back(request);
        return CHORALE_OK;
    }
    chorale_status status = operation_prepare(call, &request->operation);
    if (status == CHORALE_OK) {
        request_open(request, comm, call->request);
        comm_post(request);
        return status;
    }
    operation_finish(&request->operation, status);
    request_give_back(request);
    return status;
}

void serve(struct mpi_call *call)
{
    call->route = !process.is_open                             ? PASSED_NOT_STARTED
                  : call->comm == MPI_COMM_NULL || !call->comm ? PASSED_ARGUMENTS
                                                               : SERVED;
    if (call->route != SERVED)
        return;
    struct comm *comm = comm_find(call->comm);
    if (!comm) {
        chorale_error_set(CHORALE_ERR_SYSTEM, "no memory for a communicator");
        call->result = process_raise(call->comm, process_error_code());
        return;
    }
    /* Its buffers are those of two groups. */
    if (comm->phase == COMM_PASSED && comm->route == PASSED_INTERCOMMUNICATOR) {
        call->route = comm->route;
        return;
    }
    struct operation operation;
    chorale_status status = call->is_nonblocking           ? post(call, comm)
                            : take(call, comm, &operation) ? run(call, comm, &operation)
                                                           : CHORALE_OK;
    if (status != CHORALE_OK)
        call->result = process_raise(call->comm, comm_fail(comm, name_of(call), status));
}
