/* MPI as the carrier of the `mpi` transport. */
#ifndef COLLECTIVES_FRONTENDS_MPI_CARRIER_H
#define COLLECTIVES_FRONTENDS_MPI_CARRIER_H

#include <chorale/front.h>
#include <mpi.h>

/* Turns the result of an MPI call into a status. */
chorale_status check_mpi(int result, const char *call);

/* Collective. Unless all ranks want one and can have it, the carrier has an obstacle. */
chorale_status carrier_open(MPI_Comm mpi_comm, int is_wanted, chorale_carrier *carrier);

#endif
