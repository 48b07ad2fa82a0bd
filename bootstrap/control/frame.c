#include "bootstrap/control/frame.h"

#include <stdlib.h>

#include "lib/fd.h"

_Static_assert(offsetof(struct message, data) % 8 == 0, "data can be read as any struct");
_Static_assert(MAX_PASSED_FDS <= UINT8_MAX, "a header can count them");

struct message *message_alloc(const struct message_header *header)
{
    size_t data_bytes = round_up(header->bytes, sizeof(int));
    struct message *message = malloc(sizeof *message + data_bytes + header->fd_count * sizeof(int));
    if (!message)
        return NULL;
    *message = (struct message){.header = *header, .fds = (int *)(message->data + data_bytes)};
    for (size_t i = 0; i < header->fd_count; i++)
        message->fds[i] = -1;
    return message;
}

void message_free(struct message *message)
{
    if (message)
        fds_close(message->fds, message->header.fd_count);
    free(message);
}

int message_take_fd(struct message *message)
{
    int fd = -1;
    if (message->header.fd_count) {
        fd = *message->fds;
        *message->fds = -1;
    }
    message_free(message);
    return fd;
}

void message_list_free(struct message_list *list)
{
    for (struct message *message; (message = STAILQ_FIRST(list)); message_free(message))
        STAILQ_REMOVE_HEAD(list, link);
}

struct sha256_digest frame_sign(const struct message_header *header, const struct secret *secret,
                                const struct nonce *nonce)
{
    struct {
        struct message_header header;
        struct nonce nonce;
    } text = {*header, *nonce};
    return secret_sign(secret, LABEL_MESSAGE, &text, sizeof text);
}
