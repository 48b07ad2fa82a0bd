/* Implements chorale_carrier, the point-to-point calls that the `mpi` transport needs, on MPI. */
#ifndef COLLECTIVES_FRONTENDS_MPI_CARRIER_H
#define COLLECTIVES_FRONTENDS_MPI_CARRIER_H

#include <chorale/front.h>
#include <mpi.h>

/* Turns the result of an MPI call into a status. */
chorale_status check_mpi(int result, const char *call);

/* Collective. Unless every rank wants the transport and has MPI_THREAD_MULTIPLE, the carrier is
 * unusable, and its `obstacle` says why. */
chorale_status carrier_open(MPI_Comm mpi_comm, int is_wanted, chorale_carrier *carrier);

#endif
