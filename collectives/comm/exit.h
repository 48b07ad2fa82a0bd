/* A process that exits with its calls finished says goodbye, as if it had destroyed its
 * communicators. This comes after the program's own exit handlers, which may still use them. CUDA
 * may be torn down by then and other threads may be running, so nothing is freed or asked of
 * a GPU. */
#ifndef COLLECTIVES_COMM_EXIT_H
#define COLLECTIVES_COMM_EXIT_H

#include "collectives/comm/comm.h"

/* The list has the communicators that have been built and not freed. */
void exit_list_add(chorale_comm *comm);
void exit_list_remove(chorale_comm *comm);

#endif
