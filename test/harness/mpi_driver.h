/* The driver for cases whose ranks an MPI launcher starts. A case goes on after a failed check, so
 * that all ranks keep making the same MPI calls. Only the main thread may make checks. */
#ifndef TEST_HARNESS_MPI_DRIVER_H
#define TEST_HARNESS_MPI_DRIVER_H

#include <mpi.h>

#include "test/harness/check.h"

/* Starts MPI, and gives the rank and size in MPI_COMM_WORLD. */
void mpi_driver_start(int thread_level, int *rank, int *size);

/* Ends MPI, and returns the program's exit status. */
int mpi_driver_finish(void);

/* Barriers that sleep, where MPI's own would spin. */
void wait_for_ranks(MPI_Comm mpi);
bool any_rank(MPI_Comm mpi, bool yes);
int max_of_ranks(MPI_Comm mpi, int value);

/* Whether a check of the current case has failed on this rank. */
bool case_failed(void);

/* Collective. Rank 0 prints the case's result under the given name, and the next case begins. */
void case_report(MPI_Comm mpi, const char *format, ...) PRINTF_LIKE(2);

/* How many failures this rank has printed. */
int failed_case_count(void);

#endif
