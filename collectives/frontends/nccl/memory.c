/* Allocation and registration of memory for zero-copy. An NCCL window is a registration that the
 * peers have mapped. */
#include "collectives/frontends/nccl/handles.h"

ncclResult_t ncclMemAlloc(void **memory, size_t bytes)
{
    int gpus = 0;
    chorale_status status = chorale_device_count(CHORALE_DEVICE_KIND_CUDA, &gpus);
    if (status == CHORALE_OK)
        status = chorale_mem_alloc(gpus ? CHORALE_MEM_DEVICE : CHORALE_MEM_HOST,
                                   CHORALE_DEVICE_AUTO, bytes, memory);
    return result_of(status);
}

ncclResult_t ncclMemFree(void *memory)
{
    return result_of(chorale_mem_free(memory));
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *memory, size_t bytes, void **handle)
{
    if (!handle)
        return result_fail_null(__func__, "handle");
    chorale_registration *registration;
    chorale_status status = chorale_mem_register(memory, bytes, comm_native(comm), &registration);
    *handle = registration;
    return result_of(status);
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
    return comm ? result_of(chorale_mem_deregister(handle)) : result_fail_null(__func__, "comm");
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *memory, size_t bytes,
                                    ncclWindow_t *window, int flags)
{
    (void)flags; /* zero-copy does not need the ranks to use equal offsets */
    if (!window)
        return result_fail_null(__func__, "win");
    if (handle_ref(__func__, comm) != ncclSuccess)
        return ncclInvalidArgument;
    chorale_registration *registration;
    chorale_status status = chorale_mem_register(memory, bytes, comm->native, &registration);
    *window = (ncclWindow_t)registration;
    if (status == CHORALE_OK && !comm->is_nonblocking)
        chorale_registration_wait(registration); /* on failure, later calls are staged or fail */
    handle_unref(comm);
    return result_of(status);
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window)
{
    return comm ? result_of(chorale_mem_deregister((chorale_registration *)window))
                : result_fail_null(__func__, "comm");
}
