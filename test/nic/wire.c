/* Carries writes and reads to the process of their target, whose responder thread performs them. */
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "test/nic/state.h"

#define MAX_PEERS 64
#define RETRY_SECONDS 5

struct header {
    struct range range;
    uint32_t from, to; /* queue pairs */
    pid_t from_pid;
    uint32_t writes;
};

/* The first two are the responder's signal to stop, and its listener. */
static struct pollfd inputs[2 + MAX_PEERS];
static pthread_t responder;

static struct output {
    pid_t pid;
    int fd;
} outputs[MAX_PEERS];

/* Some tests replace getpid(). */
pid_t wire_address(void)
{
    return (pid_t)syscall(SYS_getpid);
}

static struct sockaddr_un address_of(pid_t pid)
{
    struct sockaddr_un address = {AF_UNIX, ""};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "chorale-nic-model-%d", pid);
    return address;
}

static bool send_all(int fd, const void *data, size_t bytes)
{
    return !bytes || send(fd, data, bytes, MSG_NOSIGNAL) == (ssize_t)bytes;
}

static bool receive_all(int fd, void *data, size_t bytes)
{
    return !bytes || recv(fd, data, bytes, MSG_WAITALL) == (ssize_t)bytes;
}

/* Packets for a queue pair that is not ready for them are dropped. */
static uint8_t respond(const struct header *header, char *buffer)
{
    int access = header->writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
    pthread_mutex_lock(&memory_lock);
    const struct queue_pair *pair = LIST_FIRST(&queue_pairs);
    while (pair && pair->qp.qp_num != header->to)
        pair = LIST_NEXT(pair, link);
    uint8_t syndrome = 0;
    if (!pair || pair->peer_pid != header->from_pid || pair->peer_number != header->from)
        syndrome = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    else if (!(pair->access & access) || !memory_access(&pair->qp, header->range, access, buffer))
        syndrome = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    pthread_mutex_unlock(&memory_lock);
    return syndrome;
}

static bool serve(int fd)
{
    struct header header;
    if (!receive_all(fd, &header, sizeof header))
        return false;
    char *buffer = malloc(header.range.bytes);
    REQUIRE(buffer);
    bool is_open = receive_all(fd, buffer, header.writes ? header.range.bytes : 0);
    uint8_t syndrome = is_open ? respond(&header, buffer) : 0;
    is_open = is_open && send_all(fd, &syndrome, 1) &&
              send_all(fd, buffer, header.writes || syndrome ? 0 : header.range.bytes);
    free(buffer);
    return is_open;
}

static void *run_responder(void *unused)
{
    nfds_t count = 2;
    while (poll(inputs, count, -1) < 0 || !inputs[0].revents) {
        for (nfds_t i = count; i-- > 2;) {
            if (inputs[i].revents && !serve(inputs[i].fd)) {
                close(inputs[i].fd);
                inputs[i] = inputs[--count];
            }
        }
        if (inputs[1].revents) {
            REQUIRE(count < 2 + MAX_PEERS);
            inputs[count++] =
                (struct pollfd){accept4(inputs[1].fd, NULL, NULL, SOCK_CLOEXEC), POLLIN, 0};
        }
    }
    while (count--)
        close(inputs[count].fd);
    return unused;
}

void wire_start(void)
{
    struct sockaddr_un address = address_of(wire_address());
    inputs[0] = (struct pollfd){eventfd(0, EFD_CLOEXEC), POLLIN, 0};
    inputs[1] = (struct pollfd){socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), POLLIN, 0};
    REQUIRE(bind(inputs[1].fd, (struct sockaddr *)&address, sizeof address) == 0 &&
            listen(inputs[1].fd, MAX_PEERS) == 0);
    REQUIRE(pthread_create(&responder, NULL, run_responder, NULL) == 0);
}

static void disconnect(struct output *output)
{
    if (output->pid)
        close(output->fd);
    output->pid = 0;
}

void wire_stop(void)
{
    for (size_t i = 0; i < MAX_PEERS; i++)
        disconnect(&outputs[i]);
    REQUIRE(eventfd_write(inputs[0].fd, 1) == 0 && pthread_join(responder, NULL) == 0);
}

static bool connect_to(pid_t pid, struct output *output)
{
    struct sockaddr_un address = address_of(pid);
    struct timeval limit = {RETRY_SECONDS, 0};
    disconnect(output);
    *output = (struct output){pid, socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    setsockopt(output->fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(output->fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    return connect(output->fd, (struct sockaddr *)&address, sizeof address) == 0;
}

uint8_t wire_transfer(const struct queue_pair *pair, struct range range, bool writes, char *buffer)
{
    struct header header = {range, pair->qp.qp_num, pair->peer_number, wire_address(), writes};
    if (pair->peer_pid == header.from_pid)
        return respond(&header, buffer);
    /* A socket is stale if the peer has closed its device and opened it again. */
    struct output *output = &outputs[pair->peer_pid % MAX_PEERS];
    uint8_t syndrome;
    if (((output->pid == pair->peer_pid && send_all(output->fd, &header, sizeof header)) ||
         (connect_to(pair->peer_pid, output) && send_all(output->fd, &header, sizeof header))) &&
        send_all(output->fd, buffer, writes ? range.bytes : 0) &&
        receive_all(output->fd, &syndrome, 1) &&
        receive_all(output->fd, buffer, writes || syndrome ? 0 : range.bytes))
        return syndrome;
    disconnect(output);
    return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
}
