/* The NCCL front's handle table and last error, in a child that is forked while they are in use. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "collectives/frontends/nccl/handles.h"

#define FORKS 100
#define CHILD_LIMIT_S 10
#define MESSAGE "from the parent"

static ncclComm_t handle;
static atomic_bool is_done;

static bool handle_is_found(void)
{
    return handle_is_live(handle);
}

static bool last_error_is_kept(void)
{
    return strcmp(ncclGetLastError(NULL), MESSAGE) == 0;
}

static bool handle_is_freed(void)
{
    bool is_removed = handle_remove(handle);
    if (is_removed)
        handle_free(handle);
    return is_removed;
}

/* A child that hangs is ended by the alarm. */
static bool holds_in_child(bool (*check)(void))
{
    pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_LIMIT_S);
        _exit(!check());
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void *repeat(void *argument)
{
    bool (**check)(void) = argument;
    while (!is_done)
        (*check)();
    return NULL;
}

static void fork_beside_a_thread(bool (*check)(void))
{
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, repeat, (void *)&check), 0);
    int passed = 0;
    while (passed < FORKS && holds_in_child(check))
        passed++;
    is_done = true;
    pthread_join(thread, NULL);
    cr_assert_eq(passed, FORKS, "child %d hung or failed", passed);
}

Test(nccl_fork, child_can_look_up_a_handle)
{
    cr_assert_eq(handle_make(NULL, false, NULL, &handle), ncclSuccess);
    fork_beside_a_thread(handle_is_found);
}

Test(nccl_fork, child_can_read_the_last_error)
{
    result_of(chorale_error_set(CHORALE_ERR_SYSTEM, MESSAGE));
    fork_beside_a_thread(last_error_is_kept);
}

Test(nccl_fork, child_does_not_wait_for_the_parents_references)
{
    cr_assert_eq(handle_make(NULL, false, NULL, &handle), ncclSuccess);
    cr_assert_eq(handle_ref(__func__, handle), ncclSuccess);
    cr_assert(holds_in_child(handle_is_freed));
}
