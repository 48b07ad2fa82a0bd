/* For libraries that put another interface in front of Chorale, such as its MPI one. */
#ifndef CHORALE_FRONT_H
#define CHORALE_FRONT_H

#include "chorale.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Copies `message` into the calling thread's chorale_last_error(), and returns `status`. */
chorale_status chorale_error_set(chorale_status status, const char *message);

#ifdef __cplusplus
}
#endif

#endif
