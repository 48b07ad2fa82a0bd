/* Any two ranks, over TCP. Each direction has its own connection, which its sender dials. So two
 * ranks never race to connect, and a sender has nothing unread when it closes, which would make the
 * kernel discard what it has yet to deliver. */
#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include "bootstrap/control.h"
#include "bootstrap/socket.h"
#include "transports/transport.h"

#define FRAMES_PER_SEND 32
#define EVENTS_PER_POLL 32

/* A broken connection is usually the echo of a failure elsewhere, which gets time to arrive. */
#define GRACE_NS SECOND

/* A notice on the wire. Its bytes follow. */
struct frame {
    uint64_t offset; /* of the semaphore in the inbox */
    uint64_t value;
    uint64_t bytes;
};

struct peer {
    struct chorale_link link;
    struct peer *next;

    int out_fd;
    uint64_t posted, sent; /* frames */
    size_t sent_bytes;     /* of the next one */

    int in_fd;
    bool awaits_dial;
    struct frame incoming;
    size_t received_bytes; /* of that frame */

    char trouble[MESSAGE_BYTES];
    uint64_t fails_at_ns;
    struct frame queue[];
};

struct tcp {
    struct job *job;
    size_t box_bytes, queue_length;
    int epoll_fd;
    _Atomic(struct peer *) connected; /* a list */
    _Atomic(struct peer *) by_rank[];
};

static void tcp_close(void *state)
{
    struct tcp *tcp = state;
    for (struct peer *peer = tcp->connected, *next; peer; peer = next) {
        next = peer->next;
        fd_close(&peer->out_fd);
        fd_close(&peer->in_fd);
        free(peer);
    }
    fd_close(&tcp->epoll_fd);
    free(tcp);
}

static chorale_status tcp_open(struct job *job, size_t box_bytes, size_t most_pending, void **state)
{
    struct tcp *tcp = calloc(1, sizeof *tcp + job->size * sizeof *tcp->by_rank);
    if (!tcp)
        return fail_memory("the tcp transport");
    tcp->job = job;
    tcp->box_bytes = box_bytes;
    tcp->queue_length = most_pending;
    tcp->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    *state = tcp;
    return tcp->epoll_fd < 0 ? fail_errno("creating an epoll descriptor") : CHORALE_OK;
}

static chorale_status tcp_connect(void *state, const struct chorale_link *link)
{
    struct tcp *tcp = state;
    struct peer *peer = calloc(1, sizeof *peer + tcp->queue_length * sizeof *peer->queue);
    if (!peer)
        return fail_memory("a tcp link");
    peer->link = *link;
    peer->in_fd = -1;
    peer->awaits_dial = true;
    chorale_status status = job_dial(tcp->job, link->peer, PURPOSE_LINK, &peer->out_fd);
    /* The peer may have sent all that this rank needs and left. */
    if (status == CHORALE_ERR_PEER) {
        text_append(peer->trouble, sizeof peer->trouble, "%s", chorale_last_error());
        status = CHORALE_OK;
    }
    peer->next = tcp->connected;
    tcp->by_rank[link->peer] = peer;
    tcp->connected = peer;
    return status;
}

static void tcp_post(void *state, const struct chorale_notice *notice)
{
    struct tcp *tcp = state;
    struct peer *peer = tcp->by_rank[notice->posted_to];
    peer->queue[peer->posted++ % tcp->queue_length] = (struct frame){
        (uint64_t)((char *)notice->semaphore - peer->link.outbox), notice->value, notice->bytes};
}

static void note_trouble(const struct tcp *tcp, struct peer *peer, int *fd)
{
    int cause = errno;
    struct rank_name self = job_name(tcp->job, tcp->job->rank);
    struct rank_name other = job_name(tcp->job, peer->link.peer);
    errno = cause;
    if (!*peer->trouble)
        text_append(peer->trouble, sizeof peer->trouble, "%s lost its connection to %s: %m",
                    self.text, other.text);
    fd_close(fd);
}

static void condemn(struct peer *peer)
{
    if (!peer->fails_at_ns)
        peer->fails_at_ns = deadline_after(GRACE_NS);
}

/* Lists what is left of a frame after `done` bytes. Returns the number of vectors. */
static size_t list_frame(const struct frame *frame, const char *box, size_t done,
                         struct iovec *vectors)
{
    size_t count = 0;
    if (done < sizeof *frame)
        vectors[count++] = (struct iovec){(char *)frame + done, sizeof *frame - done};
    done -= min_u64(done, sizeof *frame);
    if (frame->bytes)
        vectors[count++] = (struct iovec){(char *)box + frame->offset + sizeof frame->value + done,
                                          frame->bytes - done};
    return count;
}

/* A peer that has left needs no more free slots, but it cannot have left before its data came. */
static void drop_unsendable(const struct tcp *tcp, struct peer *peer)
{
    while (peer->sent < peer->posted && !peer->queue[peer->sent % tcp->queue_length].bytes)
        peer->sent++;
    if (peer->sent < peer->posted)
        condemn(peer);
}

static bool send_frames(const struct tcp *tcp, struct peer *peer)
{
    struct iovec vectors[2 * FRAMES_PER_SEND];
    struct msghdr message = {.msg_iov = vectors};
    for (uint64_t i = peer->sent; i < min_u64(peer->posted, peer->sent + FRAMES_PER_SEND); i++)
        message.msg_iovlen +=
            list_frame(&peer->queue[i % tcp->queue_length], peer->link.outbox,
                       i == peer->sent ? peer->sent_bytes : 0, vectors + message.msg_iovlen);
    ssize_t sent = sendmsg(peer->out_fd, &message, MSG_NOSIGNAL);
    if (sent < 0) {
        if (!socket_would_block())
            note_trouble(tcp, peer, &peer->out_fd);
        return false;
    }
    for (peer->sent_bytes += (size_t)sent; peer->sent < peer->posted; peer->sent++) {
        size_t whole = sizeof(struct frame) + peer->queue[peer->sent % tcp->queue_length].bytes;
        if (peer->sent_bytes < whole)
            break;
        peer->sent_bytes -= whole;
    }
    return true;
}

static bool fits_inbox(const struct tcp *tcp, const struct frame *frame)
{
    size_t room = tcp->box_bytes - sizeof frame->value;
    return frame->offset % sizeof frame->value == 0 && frame->offset <= room &&
           frame->bytes <= room - frame->offset;
}

static void stop_receiving(const struct tcp *tcp, struct peer *peer, bool cleanly)
{
    int cause = errno;
    epoll_ctl(tcp->epoll_fd, EPOLL_CTL_DEL, peer->in_fd, NULL);
    errno = cause;
    if (!cleanly) {
        note_trouble(tcp, peer, &peer->in_fd);
        condemn(peer);
    }
    fd_close(&peer->in_fd);
}

/* Reads the rest of a frame straight into the inbox, with the next frame's header behind it. */
static bool receive_once(const struct tcp *tcp, struct peer *peer)
{
    struct frame *frame = &peer->incoming, following;
    struct iovec vectors[2] = {
        {(char *)frame + peer->received_bytes, sizeof *frame - peer->received_bytes},
        {&following, sizeof following}};
    bool in_body = peer->received_bytes >= sizeof *frame;
    if (in_body)
        list_frame(frame, peer->link.inbox, peer->received_bytes, vectors);
    ssize_t got = readv(peer->in_fd, vectors, in_body ? 2 : 1);
    if (got == 0)
        errno = ECONNRESET;
    if (got <= 0) {
        if (!socket_would_block())
            stop_receiving(tcp, peer, got == 0 && !peer->received_bytes);
        return false;
    }
    for (peer->received_bytes += (size_t)got; peer->received_bytes >= sizeof *frame;) {
        if (!fits_inbox(tcp, frame)) {
            errno = EPROTO;
            stop_receiving(tcp, peer, false);
            return false;
        }
        if (peer->received_bytes < sizeof *frame + frame->bytes)
            break;
        chorale_semaphore_fence();
        chorale_semaphore_set((uint64_t *)(peer->link.inbox + frame->offset), frame->value);
        peer->received_bytes -= sizeof *frame + frame->bytes;
        if (peer->received_bytes)
            memcpy(frame, &following, peer->received_bytes);
    }
    return true;
}

static void adopt_dial(const struct tcp *tcp, struct peer *peer)
{
    peer->in_fd = control_take_link(tcp->job->control, peer->link.peer);
    peer->awaits_dial = peer->in_fd < 0;
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = peer};
    if (peer->in_fd >= 0 && epoll_ctl(tcp->epoll_fd, EPOLL_CTL_ADD, peer->in_fd, &event) != 0)
        stop_receiving(tcp, peer, false);
}

static bool tcp_progress(void *state)
{
    struct tcp *tcp = state;
    bool moved = false;
    for (struct peer *peer = tcp->connected; peer; peer = peer->next) {
        if (peer->awaits_dial)
            adopt_dial(tcp, peer);
        if (peer->sent < peer->posted && peer->out_fd >= 0)
            moved |= send_frames(tcp, peer);
        if (peer->out_fd < 0)
            drop_unsendable(tcp, peer);
        if (peer->fails_at_ns && clock_ns() > peer->fails_at_ns)
            fault_raise(&tcp->job->fault, CHORALE_ERR_PEER, "%s", peer->trouble);
    }
    struct epoll_event events[EVENTS_PER_POLL];
    int ready = epoll_wait(tcp->epoll_fd, events, EVENTS_PER_POLL, 0);
    for (int i = 0; i < ready; i++)
        while (receive_once(tcp, events[i].data.ptr))
            moved = true;
    return moved;
}

/* The kernel gives up on a closed socket after some minutes, and a receiver may be later than that.
 */
static bool holds_unsent_bytes(int fd)
{
    int bytes = 0;
    bool is_broken = socket_poll(&(struct pollfd){.fd = fd}, 1, 0);
    return !is_broken && ioctl(fd, SIOCOUTQNSD, &bytes) == 0 && bytes;
}

static bool tcp_is_flushed(void *state, bool closing)
{
    const struct tcp *tcp = state;
    for (const struct peer *peer = tcp->connected; peer; peer = peer->next)
        if (peer->sent < peer->posted || (closing && holds_unsent_bytes(peer->out_fd)))
            return false;
    return true;
}

static const struct posted_ops tcp_ops = {tcp_open,     tcp_connect,    tcp_post,
                                          tcp_progress, tcp_is_flushed, tcp_close};

const struct transport tcp_transport = {
    .name = "tcp", .serves_cpu = true, .serves_gpu = true, .posted = &tcp_ops};
