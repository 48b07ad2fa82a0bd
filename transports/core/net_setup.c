#include "transports/core/net_setup.h"

#include <errno.h>
#include <string.h>

#include "bootstrap/socket/socket.h"

chorale_status net_setup_post(struct net_sockets *sockets, uint32_t tag, const void *data,
                              size_t bytes)
{
    struct frame frame = {SETUP_FRAME, tag, (uint32_t)bytes, 0};
    struct message *message =
        message_alloc(&(struct message_header){.bytes = (uint32_t)(sizeof frame + bytes)});
    if (!message)
        return fail_memory("a link");
    memcpy(message->data, &frame, sizeof frame);
    if (bytes)
        memcpy(message->data + sizeof frame, data, bytes);
    STAILQ_INSERT_TAIL(&sockets->setup_output, message, link);
    return CHORALE_OK;
}

/* A frame that cannot be written is dropped, because the socket's end shows the cause. */
bool net_setup_write(struct net_sockets *sockets)
{
    bool moved = false;
    for (struct message *message;
         !sockets->is_in_frame && (message = STAILQ_FIRST(&sockets->setup_output)); moved = true) {
        size_t left = message->header.bytes - sockets->setup_written;
        ssize_t sent =
            send(sockets->out_fds[0], message->data + sockets->setup_written, left, MSG_NOSIGNAL);
        if (sent < 0 && socket_would_block())
            break;
        sockets->setup_written += sent < 0 ? left : (size_t)sent;
        if (sockets->setup_written < message->header.bytes)
            continue;
        STAILQ_REMOVE_HEAD(&sockets->setup_output, link);
        message_free(message);
        sockets->setup_written = 0;
    }
    return moved;
}

bool net_setup_begin(struct net_sockets *sockets, const struct frame *frame,
                     struct message_list *arrived)
{
    struct message_header header = {
        .tag = frame->value, .from = sockets->peer, .bytes = frame->bytes};
    if (frame->offset != SETUP_FRAME || frame->bytes > MAX_CONN_INFO_BYTES ||
        !(sockets->setup_input = message_alloc(&header)))
        return false;
    sockets->setup_read = 0;
    net_setup_advance(sockets, 0, arrived);
    return true;
}

struct iovec net_setup_target(const struct net_sockets *sockets)
{
    struct message *message = sockets->setup_input;
    return (struct iovec){message->data + sockets->setup_read,
                          message->header.bytes - sockets->setup_read};
}

void net_setup_advance(struct net_sockets *sockets, size_t bytes, struct message_list *arrived)
{
    sockets->setup_read += bytes;
    if (sockets->setup_read < sockets->setup_input->header.bytes)
        return;
    STAILQ_INSERT_TAIL(arrived, sockets->setup_input, link);
    sockets->setup_input = NULL;
    sockets->setup_read = 0;
}

bool net_setup_read(struct net_sockets *sockets, struct message_list *arrived)
{
    for (;;) {
        struct frame *frame = &sockets->setup_header;
        struct iovec target = sockets->setup_input
                                  ? net_setup_target(sockets)
                                  : (struct iovec){(char *)frame + sockets->setup_read,
                                                   sizeof *frame - sockets->setup_read};
        ssize_t got = recv(sockets->in_fds[0], target.iov_base, target.iov_len, 0);
        if (got < 0 && socket_would_block())
            return true;
        if (got <= 0) {
            net_sockets_note_input_end(sockets, got < 0 ? errno : 0);
            return false;
        }
        if (sockets->setup_input) {
            net_setup_advance(sockets, (size_t)got, arrived);
        } else if ((sockets->setup_read += (size_t)got) == sizeof *frame &&
                   !net_setup_begin(sockets, frame, arrived)) {
            net_sockets_note_input_end(sockets, EPROTO);
            return false;
        }
    }
}
