/* What the library does to the process around it. */
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "test/faults/cases.h"
#include "test/faults/isolation.h"

/* Standard error is the supervisor's, and stays. */
static void run_without_input_and_output(void)
{
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    void *early;
    EXPECT_OK(chorale_mem_alloc(CHORALE_MEM_HOST, 0, MIB, &early));
    chorale_comm *comm = rank_start();
    for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; fd++)
        expect(write(fd, "progress", 8) < 0, "descriptor %d leads somewhere", fd);
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
    EXPECT_OK(chorale_mem_free(early));
}

static bool listens_beyond_loopback(void)
{
    for (int fd = 0; fd < 1024; fd++) {
        struct sockaddr_storage own = {0};
        socklen_t bytes = sizeof own;
        char host[NI_MAXHOST];
        int listens = 0;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
        if (listens && getsockname(fd, (struct sockaddr *)&own, &bytes) == 0 &&
            own.ss_family != AF_UNIX &&
            getnameinfo((struct sockaddr *)&own, bytes, host, sizeof host, NULL, 0,
                        NI_NUMERICHOST) == 0 &&
            strcmp(host, "127.0.0.1") != 0)
            return true;
    }
    return false;
}

static void start_on_one_host_with_a_network(void)
{
    enter_bridged_node(0);
    unsetenv("UCX_NET_DEVICES"); /* the namespace has no other network */
    if (scenario.run)
        unsetenv("CHORALE_IFNAME");
    chorale_comm *comm = rank_start(), *child;
    EXPECT_OK(chorale_comm_split(comm, 0, 0, NULL, &child));
    expect_working(child);
    for (double start_s = now_s(); listens_beyond_loopback();
         sleep_s(0.01)) /* for the id's server */
        expect_within(start_s, NOTICE_WITHIN_S, "closing the outward listeners");
    EXPECT_OK(chorale_comm_destroy(child));
    EXPECT_OK(chorale_comm_destroy(comm));
}

const struct fault_case process_cases[] = {
    {"closed_standard_descriptors_stay_unusable", run_without_input_and_output, .cpu = {"*", 2},
     .gpu = {"*-zero-copy", 2}},
    {"job_on_one_host_listens_only_on_loopback", start_on_one_host_with_a_network,
     .cpu = {"shm,tcp,ucx,ofi", 2}, .prepare = isolate_on_bridge, .extra_runs = 1},
    {0},
};
