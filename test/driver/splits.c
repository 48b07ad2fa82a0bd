#include "test/driver/splits.h"

#include <criterion/criterion.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_RANKS 32

static atomic_bool are_threads_processes;

/* In a group, each rank splits on a thread of its own. */
__attribute__((visibility("default"))) pid_t getpid(void)
{
    return (pid_t)syscall(are_threads_processes ? SYS_gettid : SYS_getpid);
}

static void check(chorale_status status)
{
    cr_assert_eq(status, CHORALE_OK, "%s", chorale_last_error());
}

void replace_with_splits(chorale_comm **comms, int size, bool as_processes)
{
    chorale_comm *parents[MAX_RANKS];
    cr_assert_leq(size, MAX_RANKS);
    memcpy(parents, comms, (size_t)size * sizeof *comms);
    are_threads_processes = as_processes;
    check(chorale_group_begin());
    for (int rank = 0; rank < size; rank++)
        check(chorale_comm_split(parents[rank], 0, 0, NULL, &comms[rank]));
    check(chorale_group_end());
    are_threads_processes = false;
    for (int rank = 0; rank < size; rank++)
        check(chorale_comm_destroy(parents[rank]));
}
