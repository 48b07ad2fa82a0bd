/* What the ranks put on their sockets, as someone who records the network would see it. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "collectives/comm/comm.h"
#include "test/support/process.h"
#include "test/unit/threads.h"

#define TYPED_SECRET "what a user has typed"

static char *record;
static atomic_size_t recorded_bytes;
static chorale_comm *children[MAX_RANKS];
static char address[32];

ssize_t __real_send(int fd, const void *data, size_t bytes, int flags);
ssize_t __wrap_send(int fd, const void *data, size_t bytes, int flags);

ssize_t __wrap_send(int fd, const void *data, size_t bytes, int flags)
{
    size_t at = record ? atomic_fetch_add(&recorded_bytes, bytes) : 0;
    if (record && bytes && at + bytes <= MIB)
        memcpy(record + at, data, bytes);
    return __real_send(fd, data, bytes, flags);
}

static void start_recording(void)
{
    ranks_set_up();
    record = calloc(1, MIB);
}

TestSuite(secret, .init = start_recording, .fini = ranks_tear_down);

static void expect_unsent(const void *secret)
{
    cr_assert(recorded_bytes > 0 && recorded_bytes <= MIB);
    cr_assert_null(memmem(record, MIB, secret, 8));
}

static chorale_status split(int rank)
{
    return chorale_comm_split(ranks.comms[rank], 0, 0, NULL, &children[rank]);
}

static chorale_status shrink(int rank)
{
    return chorale_comm_shrink(ranks.comms[rank], NULL, 0, NULL, &children[rank]);
}

static void expect_new_and_unsent(chorale_status (*make)(int))
{
    ranks_run(make);
    struct secret secret = children[0]->ctx.job.secret;
    for (int rank = 0; rank < ranks.size; rank++)
        chorale_comm_abort(children[rank]);
    cr_assert_arr_neq(&secret, &ranks.comms[0]->ctx.job.secret, sizeof secret);
    expect_unsent(&secret);
}

Test(secret, of_a_job_a_split_or_a_shrink_is_never_sent)
{
    ranks_connect(2, "tcp");
    expect_new_and_unsent(split);
    expect_new_and_unsent(shrink);
    expect_unsent(&ranks.comms[0]->ctx.job.secret);
}

static chorale_status join_at_address(int rank)
{
    return chorale_comm_init_address(address, TYPED_SECRET, rank, 2, &ranks.config,
                                     &ranks.comms[rank]);
}

Test(secret, of_an_address_is_never_sent)
{
    unsigned port;
    int fd = process_reserve_port(&port);
    cr_assert_geq(fd, 0);
    snprintf(address, sizeof address, "127.0.0.1:%u", port);
    ranks.size = 2;
    ranks_run(join_at_address);
    close(fd);
    expect_unsent(TYPED_SECRET);
    expect_unsent(sha256(TYPED_SECRET, strlen(TYPED_SECRET)).bytes);
    expect_unsent(&ranks.comms[0]->ctx.job.secret);
}
