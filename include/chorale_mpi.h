/* Makes a Chorale communicator from an MPI one. Link with -lchorale_mpi -lchorale. */
#ifndef CHORALE_MPI_H
#define CHORALE_MPI_H

#include <mpi.h>

#include "chorale.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Collective over the intracommunicator `mpi_comm`, whose rank numbers it keeps. `mpi_comm` may be
 * freed afterwards. Otherwise as chorale_comm_init_id(). */
chorale_status chorale_comm_init_mpi(MPI_Comm mpi_comm, const chorale_config *config,
                                     chorale_comm **comm);

#ifdef __cplusplus
}
#endif

#endif
