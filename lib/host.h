/* What the library needs from the operating system besides sockets and memory. */
#ifndef LIB_HOST_H
#define LIB_HOST_H

#include <chorale.h>
#include <pthread.h>
#include <stdint.h>

#define HOST_NAME_BYTES 64

void host_name(char name[HOST_NAME_BYTES]);

/* Equal for processes that share a kernel and a network namespace, and so can reach each other's
 * loopback and abstract Unix sockets. Host names say neither. */
uint64_t host_identity(void);

chorale_status host_random(void *out, size_t bytes);

/* The thread takes no signals. `name` has at most 15 characters. */
chorale_status host_start_thread(const char *name, void *(*run)(void *), void *argument,
                                 pthread_t *thread);

/* Closes *fd unless it is negative, and makes it -1. */
void fd_close(int *fd);

#endif
