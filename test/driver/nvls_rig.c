#include "test/driver/nvls_rig.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct rig rig;
static int log_fd;

void rig_open(void)
{
    char path[64];
    log_fd = memfd_create("log", MFD_CLOEXEC);
    snprintf(path, sizeof path, "/proc/self/fd/%d", log_fd);
    setenv("CHORALE_LOG_FILE", path, 1);
    setenv("CHORALE_LOG", "warn", 1);
    setenv("CHORALE_IFNAME", "lo", 1);
    setenv("CHORALE_TIMEOUT", "20", 1);
    setenv("CHORALE_PACKET_BYTES", "0", 1);
    setenv("CHORALE_SLOT_BYTES", "4k", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
}

void rig_begin_join(int size, const char *transports)
{
    chorale_id id;
    chorale_config config = CHORALE_CONFIG_INIT;
    config.transports = transports;
    config.nonblocking = true;
    rig.size = size;
    cr_assert_eq(ftruncate(log_fd, 0), 0);
    SUCCEEDS(chorale_id_create(&id));
    for (int rank = 0; rank < size; rank++) {
        config.device = rig.shares_a_gpu ? 0 : rank;
        if (rig.spans_nodes)
            setenv("CHORALE_NODE", rank ? "b" : "a", 1);
        SUCCEEDS(chorale_comm_init_id(&id, rank, size, &config, &rig.comms[rank]));
    }
}

void rig_join(int size, const char *transports)
{
    rig_begin_join(size, transports);
    for (int rank = 0; rank < size; rank++)
        SUCCEEDS(chorale_comm_sync(rig.comms[rank]));
}

void rig_expect_transport(const char *name)
{
    for (int rank = 0; rank < rig.size; rank++) {
        const char *used;
        SUCCEEDS(chorale_comm_transport(rig.comms[rank], (rank + 1) % rig.size, &used));
        cr_assert_str_eq(used, name, "rank %d uses %s; %s", rank, used, double_flaw());
    }
}

int rig_count_in_log(const char *words)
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

void rig_expect_fallback(const char *transport, const char *words)
{
    rig_expect_transport(transport);
    cr_assert_eq(rig_count_in_log("not using nvls, because"), rig.size);
    cr_assert_eq(rig_count_in_log(words), rig.size, "not every rank has logged \"%s\"", words);
}

/* The double's handles are descriptors. */
static int count_handles(void)
{
    DIR *folder = opendir("/proc/self/fd");
    cr_assert_not_null(folder);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char target[64] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0)
            count += strstr(target, "memfd:double") || strstr(target, "memfd:multicast");
    }
    closedir(folder);
    return count;
}

void rig_destroy(void)
{
    for (int rank = 0; rank < rig.size; rank++)
        SUCCEEDS(chorale_comm_destroy(rig.comms[rank]));
    cr_assert_str_empty(double_flaw());
    cr_assert_eq(double_live_objects(), 0);
    cr_assert_eq(count_handles(), 0);
}

void rig_abort(void)
{
    for (int rank = 0; rank < rig.size; rank++)
        SUCCEEDS(chorale_comm_abort(rig.comms[rank]));
    cr_assert_eq(double_lasting_objects(), 0);
    cr_assert_str_empty(double_flaw());
    cr_assert_eq(count_handles(), 0);
}
