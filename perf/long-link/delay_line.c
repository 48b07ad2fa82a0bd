/* Joins two new TUN devices by a link with a given round trip, for kernels without netem. The
 * program returns once the devices exist, and a child carries their packets until its PID namespace
 * ends. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "lib/base.h"
#include "lib/parse.h"

#define MAX_PACKET_BYTES (16 * KIB)
#define LINE_PACKETS 2048

struct packet {
    uint64_t arrival_ns;
    size_t bytes;
    char data[MAX_PACKET_BYTES];
};

/* One direction. */
struct line {
    int from_fd, to_fd;
    uint64_t entered, delivered;
    struct packet packets[LINE_PACKETS];
};

static uint64_t round_trip_ns;

static int open_tun(const char *name)
{
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) != 0)
        err(EXIT_FAILURE, "creating the TUN device %s", name);
    return fd;
}

static bool has_room(const struct line *line)
{
    return line->entered - line->delivered < LINE_PACKETS;
}

static void take_packets(struct line *line)
{
    for (; has_room(line); line->entered++) {
        struct packet *packet = &line->packets[line->entered % LINE_PACKETS];
        ssize_t bytes = read(line->from_fd, packet->data, sizeof packet->data);
        if (bytes < 0 && errno == EAGAIN)
            return;
        if (bytes < 0)
            err(EXIT_FAILURE, "reading a packet");
        packet->bytes = (size_t)bytes;
        packet->arrival_ns = clock_monotonic_ns() + round_trip_ns / 2;
    }
}

/* Returns when the next packet arrives, or UINT64_MAX if the line is empty. */
static uint64_t deliver_packets(struct line *line)
{
    for (; line->delivered < line->entered; line->delivered++) {
        const struct packet *packet = &line->packets[line->delivered % LINE_PACKETS];
        if (packet->arrival_ns > clock_monotonic_ns())
            return packet->arrival_ns;
        if (write(line->to_fd, packet->data, packet->bytes) < 0 && errno != EIO) /* it is down */
            err(EXIT_FAILURE, "writing a packet");
    }
    return UINT64_MAX;
}

static _Noreturn void carry(struct line lines[2])
{
    /* A late wake-up would lengthen the link. Without the privilege, it is only noisier. */
    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
    for (;;) {
        struct pollfd inputs[2];
        uint64_t next_ns = UINT64_MAX;
        for (int i = 0; i < 2; i++) {
            take_packets(&lines[i]);
            next_ns = min_u64(next_ns, deliver_packets(&lines[i]));
            inputs[i] = (struct pollfd){has_room(&lines[i]) ? lines[i].from_fd : -1, POLLIN, 0};
        }
        uint64_t now_ns = clock_monotonic_ns();
        uint64_t wait_ns = min_u64(max_u64(next_ns, now_ns) - now_ns, 100 * MILLISECOND);
        ppoll(inputs, 2, &(struct timespec){.tv_nsec = (long)wait_ns}, NULL);
    }
}

int main(int argc, char **argv)
{
    if (argc != 4 || !parse_duration(argv[1], &round_trip_ns))
        errx(2, "usage: delay-line ROUND_TRIP DEVICE DEVICE");
    static struct line lines[2];
    lines[0].from_fd = lines[1].to_fd = open_tun(argv[2]);
    lines[1].from_fd = lines[0].to_fd = open_tun(argv[3]);
    if (daemon(1, 1) != 0)
        err(EXIT_FAILURE, "starting the delay line");
    carry(lines);
}
