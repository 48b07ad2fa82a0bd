/* Waiting without spinning, which leaves the cores to the ranks that have work. */
#ifndef TEST_RANKS_WAIT_H
#define TEST_RANKS_WAIT_H

#include <mpi.h>
#include <stdbool.h>

double now_s(void);
void sleep_s(double seconds);

/* The pause between two polls of a wait that began at `start_s`. It grows with the wait. */
void nap(double start_s);

/* Barriers that return the largest of the ranks' values, and whether any rank said yes. */
int largest_of_ranks(MPI_Comm mpi, int value);
bool any_rank(MPI_Comm mpi, bool yes);

#endif
