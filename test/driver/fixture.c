#include "test/driver/fixture.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct fixture fixture;
static int log_fd;

void fixture_open(void)
{
    char path[64];
    log_fd = memfd_create("log", MFD_CLOEXEC);
    snprintf(path, sizeof path, "/proc/self/fd/%d", log_fd);
    setenv("CHORALE_LOG_FILE", path, 1);
    setenv("CHORALE_LOG", "warn", 1);
    setenv("CHORALE_IFNAME", "lo", 1);
    setenv("CHORALE_TIMEOUT", "20", 1);
    setenv("CHORALE_PACKET_BYTES", "0", 1);
    setenv("CHORALE_MULTICAST_BYTES", "0", 1);
    setenv("CHORALE_SLOT_BYTES", "4k", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
}

void fixture_begin_join(int size, const char *transports)
{
    chorale_id id;
    chorale_config config = CHORALE_CONFIG_INIT;
    config.transports = transports;
    config.nonblocking = true;
    fixture.size = size;
    cr_assert_eq(ftruncate(log_fd, 0), 0);
    SUCCEEDS(chorale_id_create(&id));
    for (int rank = 0; rank < size; rank++) {
        config.device = fixture.shares_a_gpu ? 0 : rank;
        if (fixture.ranks_per_node)
            setenv("CHORALE_NODE", (char[]){(char)('a' + rank / fixture.ranks_per_node), '\0'}, 1);
        SUCCEEDS(chorale_comm_init_id(&id, rank, size, &config, &fixture.comms[rank]));
    }
}

void fixture_join(int size, const char *transports)
{
    fixture_begin_join(size, transports);
    for (int rank = 0; rank < size; rank++)
        SUCCEEDS(chorale_comm_sync(fixture.comms[rank]));
}

void fixture_expect_transport(const char *name)
{
    for (int rank = 0; rank < fixture.size; rank++) {
        const char *used;
        SUCCEEDS(chorale_comm_transport(fixture.comms[rank], (rank + 1) % fixture.size, &used));
        cr_assert_str_eq(used, name, "rank %d uses %s; %s", rank, used, mock_first_error());
    }
}

int fixture_count_in_log(const char *words)
{
    static char log[1 << 16];
    ssize_t bytes = pread(log_fd, log, sizeof log - 1, 0);
    cr_assert_geq(bytes, 0);
    log[bytes] = '\0';
    int count = 0;
    for (const char *at = log; (at = strstr(at, words)); at++)
        count++;
    return count;
}

void fixture_expect_fallback(const char *transport, const char *words)
{
    fixture_expect_transport(transport);
    cr_assert_eq(fixture_count_in_log("not using nvls, because"), fixture.size);
    cr_assert_eq(fixture_count_in_log(words), fixture.size, "not every rank has logged \"%s\"",
                 words);
}

/* The mock driver's handles are descriptors. */
static int count_handles(void)
{
    DIR *folder = opendir("/proc/self/fd");
    cr_assert_not_null(folder);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char target[64] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0)
            count += strstr(target, "memfd:mock") || strstr(target, "memfd:multicast");
    }
    closedir(folder);
    return count;
}

void fixture_destroy(void)
{
    for (int rank = 0; rank < fixture.size; rank++)
        SUCCEEDS(chorale_comm_destroy(fixture.comms[rank]));
    cr_assert_str_empty(mock_first_error());
    cr_assert_eq(mock_live_objects(), 0);
    cr_assert_eq(count_handles(), 0);
}

void fixture_abort(void)
{
    for (int rank = 0; rank < fixture.size; rank++)
        SUCCEEDS(chorale_comm_abort(fixture.comms[rank]));
    cr_assert_eq(mock_leaked_objects(), 0);
    cr_assert_str_empty(mock_first_error());
    cr_assert_eq(count_handles(), 0);
}
