#include "lib/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base.h"

#define MAX_FDS (1 << 20)

uint32_t fork_generation;

/* A bit is set after its descriptor opens and cleared before it closes, so whenever a fork comes,
 * the child closes none of the application's. */
static _Atomic uint64_t kept[MAX_FDS / 64];
static atomic_int highest_kept;

static pthread_mutex_t reserve_lock = PTHREAD_MUTEX_INITIALIZER;
static int reserve = -1;
static ino_t reserve_inode;

void fd_fill_standard(void)
{
    struct pollfd standard[] = {{.fd = STDIN_FILENO}, {.fd = STDOUT_FILENO}, {.fd = STDERR_FILENO}};
    if (poll(standard, LENGTH(standard), 0) >= 0 && /* which costs less than an open */
        !((standard[0].revents | standard[1].revents | standard[2].revents) & POLLNVAL))
        return;
    int fd;
    do
        fd = open("/", O_PATH | O_CLOEXEC);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

int fd_keep_from_children(int fd)
{
    if (fd < 0 || fd >= MAX_FDS)
        return fd;
    for (int seen = highest_kept;
         seen < fd && !atomic_compare_exchange_weak(&highest_kept, &seen, fd);)
        ;
    kept[fd / 64] |= (uint64_t)1 << fd % 64;
    return fd;
}

void fd_close(int *fd)
{
    if (*fd >= 0 && *fd <= highest_kept)
        kept[*fd / 64] &= ~((uint64_t)1 << *fd % 64);
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void fds_close(int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        fd_close(&fds[i]);
}

static void enter_child(void)
{
    fork_generation++;
    pthread_mutex_init(&reserve_lock, NULL);
    for (int fd = 0; fd <= highest_kept; fd++)
        if (kept[fd / 64] >> fd % 64 & 1)
            fd_close(&(int){fd});
}

/* An application may close all descriptors, and get the number for one of its own. */
static bool has_reserve(void)
{
    struct stat facts;
    return reserve >= 0 && fstat(reserve, &facts) == 0 && facts.st_ino == reserve_inode;
}

bool fd_spend_reserve(void)
{
    pthread_mutex_lock(&reserve_lock);
    bool had_one = has_reserve();
    if (had_one)
        fd_close(&reserve);
    pthread_mutex_unlock(&reserve_lock);
    return had_one;
}

void fd_restock_reserve(void)
{
    struct stat facts;
    pthread_mutex_lock(&reserve_lock);
    if (!has_reserve() && (reserve = memfd_create("chorale-reserve", MFD_CLOEXEC)) >= 0 &&
        fstat(reserve, &facts) == 0)
        reserve_inode = facts.st_ino;
    /* With a standard stream closed, it would stand in for that. */
    if (reserve <= STDERR_FILENO)
        fd_close(&reserve);
    pthread_mutex_unlock(&reserve_lock);
}

__attribute__((constructor)) static void start(void)
{
    pthread_atfork(NULL, NULL, enter_child);
    fd_restock_reserve();
}
