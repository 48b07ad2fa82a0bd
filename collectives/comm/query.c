/* Questions about a communicator, which any thread may ask. */
#include "collectives/comm/comm.h"

static chorale_status check(const char *function, const chorale_comm *comm, const void *out,
                            const char *out_name)
{
    if (!comm || !out)
        return refuse_null(function, comm ? out_name : "comm");
    return CHORALE_OK;
}

chorale_status chorale_comm_status(const chorale_comm *comm)
{
    return comm ? fault_report(&comm->shop.job.fault) : refuse_null(__func__, "comm");
}

chorale_status chorale_comm_rank(const chorale_comm *comm, int *rank)
{
    chorale_status status = check(__func__, comm, rank, "rank");
    if (status == CHORALE_OK)
        *rank = (int)comm->shop.job.rank;
    return status;
}

chorale_status chorale_comm_size(const chorale_comm *comm, int *size)
{
    chorale_status status = check(__func__, comm, size, "size");
    if (status == CHORALE_OK)
        *size = (int)comm->shop.job.size;
    return status;
}

chorale_status chorale_comm_node_rank(const chorale_comm *comm, int *node_rank)
{
    chorale_status status = check(__func__, comm, node_rank, "node_rank");
    if (status == CHORALE_OK)
        *node_rank = (int)comm->shop.job.topology.place_of[comm->shop.job.rank];
    return status;
}

chorale_status chorale_comm_device(const chorale_comm *comm, int *device)
{
    chorale_status status = check(__func__, comm, device, "device");
    if (status == CHORALE_OK)
        *device = comm->shop.device.ordinal;
    return status;
}

chorale_status chorale_comm_transport(const chorale_comm *comm, int peer, const char **name)
{
    chorale_status status = check(__func__, comm, name, "name");
    if (status == CHORALE_OK)
        status = comm_check_peer(__func__, comm, peer);
    if (status == CHORALE_OK) {
        const struct transport *transport = comm->shop.links.peers[peer].transport;
        *name = transport ? transport->name : "self";
    }
    return status;
}
