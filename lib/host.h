/* What the library needs from the operating system besides sockets. */
#ifndef LIB_HOST_H
#define LIB_HOST_H

#include <chorale.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "lib/fd.h"

#define HOST_NAME_BYTES 64

void host_name(char name[HOST_NAME_BYTES]);

/* Equal for processes that share a kernel and a network namespace, and so can reach each other's
 * loopback and abstract Unix sockets. Host names say neither. */
uint64_t host_identity(void);

/* Equal only within a process. A pid is not, as containers have their own. */
uint64_t host_process_token(void);

/* Zeroed pages, which cost nothing until they are used. A forked child does not get them: the
 * parent's next store would move it to a copy, and a NIC would stay with the original. */
chorale_status host_map(size_t bytes, void **out);
void host_unmap(void *memory, size_t bytes);

/* Zeroed memory that leaves no file behind, and is not limited by the size of /dev/shm. */
chorale_status host_create_shared(size_t bytes, int *fd);

/* Whether a load from the address would work. */
bool host_can_read(const void *address);

/* For a message about memory that could not be registered: "; the locked-memory limit is ...", or
 * nothing if there is no limit. It keeps errno. */
struct hint {
    char text[128];
};

struct hint host_memlock_hint(void);

chorale_status host_random(void *out, size_t bytes);

/* The thread takes no signals. `name` has at most 15 characters. */
chorale_status host_start_thread(const char *name, void *(*run)(void *), void *argument,
                                 pthread_t *thread);

#endif
