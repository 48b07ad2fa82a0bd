#include "lib/host.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/fd.h"
#include "lib/status.h"

void host_name(char name[HOST_NAME_BYTES])
{
    memset(name, 0, HOST_NAME_BYTES);
    gethostname(name, HOST_NAME_BYTES - 1);
}

static char boot_id[HOST_NAME_BYTES];

/* Read at load time, so that running out of descriptors later cannot change host_identity(). */
__attribute__((constructor)) static void read_boot_id(void)
{
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, boot_id, sizeof boot_id) <= 0)
        host_name(boot_id);
    fd_close(&fd);
}

uint64_t host_identity(void)
{
    struct stat net;
    uint64_t inode = stat("/proc/self/ns/net", &net) == 0 ? net.st_ino : 0;
    return hash_bytes(hash_bytes(HASH_START, boot_id, sizeof boot_id), &inode, sizeof inode);
}

static uint64_t random_token;

static void choose_token(void)
{
    if (host_random(&random_token, sizeof random_token) != CHORALE_OK)
        random_token = clock_ns();
}

uint64_t host_process_token(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_token);
    return random_token + (uint64_t)getpid(); /* a forked child inherits the random part */
}

chorale_status host_map(size_t bytes, void **out)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return fail_errno("allocating %zu bytes", bytes);
    madvise(memory, bytes, MADV_DONTFORK);
    *out = memory;
    return CHORALE_OK;
}

void host_unmap(void *memory, size_t bytes)
{
    if (memory)
        munmap(memory, bytes);
}

chorale_status host_create_shared(size_t bytes, int *fd)
{
    fd_fill_standard();
    *fd = memfd_create("chorale", MFD_CLOEXEC);
    if (*fd >= 0 && ftruncate(*fd, (off_t)bytes) == 0)
        return CHORALE_OK;
    chorale_status status = fail_errno("creating %zu bytes of shared memory", bytes);
    fd_close(fd);
    return status;
}

bool host_can_read(const void *address)
{
    /* A futex wait makes the kernel read one word, and needs no descriptor. */
    const uint32_t unlikely_value = 0x9e3779b9;
    return syscall(SYS_futex, (uintptr_t)address & ~(uintptr_t)3, FUTEX_WAIT_PRIVATE,
                   unlikely_value, &(struct timespec){0}, NULL, 0) == 0 ||
           errno != EFAULT;
}

struct hint host_memlock_hint(void)
{
    struct hint hint = {""};
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        text_append(hint.text, sizeof hint.text,
                    "; the locked-memory limit (ulimit -l) is %ju KiB, and RDMA wants it unlimited",
                    (uintmax_t)(limit.rlim_cur / KIB));
    return hint;
}

chorale_status host_random(void *out, size_t bytes)
{
    if (TEMP_FAILURE_RETRY(getrandom(out, bytes, 0)) != (ssize_t)bytes)
        return fail_errno("reading random bytes");
    return CHORALE_OK;
}

chorale_status host_start_thread(const char *name, void *(*run)(void *), void *argument,
                                 pthread_t *thread)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        errno = error;
        return fail_errno("starting the thread %s", name);
    }
    pthread_setname_np(*thread, name);
    return CHORALE_OK;
}
