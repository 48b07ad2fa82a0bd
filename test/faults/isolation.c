#include "test/faults/isolation.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "test/harness/supervisor.h"

static int node_networks[2];

static bool write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    if (!file)
        return false;
    fputs(text, file);
    return fclose(file) == 0;
}

static bool become_root_of_a_user_namespace(void)
{
    char user[32], group[32];
    snprintf(user, sizeof user, "0 %u 1", getuid());
    snprintf(group, sizeof group, "0 %u 1", getgid());
    return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny") &&
           write_file("/proc/self/uid_map", user) && write_file("/proc/self/gid_map", group) &&
           prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

static void enter_new(int kind)
{
    if (unshare(kind) != 0 && (!become_root_of_a_user_namespace() || unshare(kind) != 0))
        skip("namespaces cannot be made here: %m");
}

static void mount_privately(const char *type, const char *path, const char *options)
{
    enter_new(CLONE_NEWNS);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount(type, path, type, 0, options) != 0)
        skip("%s cannot be mounted here: %m", path);
}

void isolate_with_tiny_dev_shm(void)
{
    mount_privately("tmpfs", "/dev/shm", "size=1m");
}

static bool set_loopback(bool up)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = up ? IFF_UP : 0};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (fd < 0)
        return false;
    bool is_set = ioctl(fd, SIOCSIFFLAGS, &request) == 0;
    close(fd);
    return is_set;
}

static void enter_new_network(const char *interface)
{
    enter_new(CLONE_NEWNET);
    if (!set_loopback(true))
        skip("a private loopback interface cannot be set up here: %m");
    setenv("CHORALE_IFNAME", interface, 1);
    setenv("UCX_NET_DEVICES", interface, 1);
    setenv("UCX_TLS", "tcp", 1);
}

void isolate_on_loopback(void)
{
    enter_new_network("lo");
}

void cut_loopback(void)
{
    if (!set_loopback(false))
        skip("a private loopback interface cannot be taken down here: %m");
}

PRINTF_LIKE(1) static bool shell(const char *format, ...)
{
    char command[512];
    int used =
        snprintf(command, sizeof command, "PATH=$PATH:/usr/sbin:/sbin; exec >/dev/null 2>&1; ");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command + used, sizeof command - used, format, arguments);
    va_end(arguments);
    return system(command) == 0;
}

static int open_new_network(void)
{
    enter_new_network("eth0");
    int fd = open("/proc/self/ns/net", O_RDONLY); /* `ip` inherits it */
    expect(fd >= 0, "opening a network namespace: %m");
    return fd;
}

static void enter_network(int fd)
{
    expect(setns(fd, CLONE_NEWNET) == 0, "entering a network namespace: %m");
}

/* The kernel may take a second to mark a new interface as running. */
static void await_carrier(int network)
{
    enter_network(network);
    while (shell("ip link show up | grep -q NO-CARRIER"))
        supervisor_sleep(0.1);
}

void isolate_on_bridge(void)
{
    for (int node = 0; node < 2; node++)
        node_networks[node] = open_new_network();
    int bridge_network = open_new_network();
    if (!shell("ip link add name br0 up type bridge"))
        skip("there is no ip, or it cannot make a bridge");
    for (int node = 0; node < 2; node++) {
        if (!shell("ip link add name to-%d up master br0 type veth peer name eth0 netns "
                   "/proc/self/fd/%d",
                   node, node_networks[node]))
            skip("ip cannot make a veth pair");
        enter_network(node_networks[node]);
        expect(shell("ip address add 10.77.0.%d/24 dev eth0 && ip link set eth0 up", node + 1),
               "ip cannot set up eth0");
        enter_network(bridge_network);
    }
    for (int node = 0; node < 2; node++)
        await_carrier(node_networks[node]);
    await_carrier(bridge_network);
}

void isolate_on_bridge_with_bad_addresses(void)
{
    isolate_on_bridge();
    int bridge_network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    for (int node = 0; node < 2; node++) {
        enter_network(node_networks[node]);
        expect(
            shell("ip link add name void0 up type veth peer name same0 && ip link set same0 up && "
                  "ip address add 10.78.0.%d/24 dev void0 && "
                  "ip address add 10.79.0.1/24 dev same0 && "
                  "ip neighbour add 10.78.0.%d lladdr 02:00:00:00:00:01 dev void0",
                  node + 1, 2 - node),
            "ip cannot add the interfaces");
        await_carrier(node_networks[node]);
    }
    enter_network(bridge_network);
    close(bridge_network);
}

void enter_bridged_node(int node)
{
    enter_network(node_networks[node]);
    mount_privately("sysfs", "/sys", NULL); /* where UCX looks for interfaces */
}

void cut_bridge(void)
{
    expect(shell("ip link set to-1 nomaster"), "ip cannot take a node off the bridge");
}

void mend_bridge(void)
{
    expect(shell("ip link set to-1 master br0"), "ip cannot put a node back on the bridge");
}

/* A raw system call, because ThreadSanitizer would report connect() as a race on the socket. */
bool reset_connection(int fd)
{
    return syscall(SYS_connect, fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)) == 0;
}
