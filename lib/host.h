/* Operating-system services other than sockets: identity, memory, random bytes and threads. */
#ifndef LIB_HOST_H
#define LIB_HOST_H

#include <chorale.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "lib/fd.h"

#define HOST_NAME_BYTES 64

void host_name(char name[HOST_NAME_BYTES]);

/* Identifies the host: equal for processes that share a kernel and a network namespace, and so can
 * reach each other's loopback and abstract Unix sockets. Equal host names imply neither. */
uint64_t host_identity(void);

/* Identifies this process among those of all hosts. A pid cannot, as each container has its own
 * pids. */
uint64_t host_process_token(void);

/* Maps zeroed pages, which cost nothing until they are touched. A forked child does not inherit
 * them: copy-on-write would move the parent to a copy, while a NIC kept using the original. */
chorale_status host_map(size_t bytes, void **out);
void host_unmap(void *memory, size_t bytes);

/* Creates zeroed shared memory as a memfd, which leaves no file behind and is not limited by the
 * size of /dev/shm. */
chorale_status host_create_shared(size_t bytes, int *fd);

/* Whether a load from the address would succeed. */
bool host_can_read(const void *address);

/* Text to append to an error message. */
struct hint {
    char text[128];
};

/* The hint for a failed memory registration: "; the locked-memory limit is ...", or empty if there
 * is no limit. Preserves errno. */
struct hint host_memlock_hint(void);

chorale_status host_random(void *out, size_t bytes);

/* Starts a thread with all signals blocked. `name` has at most 15 characters. */
chorale_status host_start_thread(const char *name, void *(*run)(void *), void *argument,
                                 pthread_t *thread);

#endif
