/* A relay's parent sends anything. The relay ends, and passes on a whole answer unchanged. */
#include <string.h>

#include "test/fuzz/fixture.h"

void fuzz(void)
{
    uint32_t size = 1 + take_byte() % 4;
    struct {
        struct round_header header;
        char data[MESSAGE_BYTES];
    } sent = {0}, got;
    take_bytes(&sent, sizeof sent);
    sent.header.status = take_byte() % 2 ? sent.header.status : CHORALE_OK;

    struct rendezvous_relay *relay;
    int fd, parent = open_pair(&fd);
    require(rendezvous_relay_open(NULL, &(struct secret){{0}}, &(struct listen_address){0},
                                  &relay) == CHORALE_OK);
    feed(parent, &sent, sizeof sent);
    shutdown(parent, SHUT_WR);
    require(rendezvous_relay_start(relay, 0, size, (struct rendezvous_parent){0}, &fd) ==
            CHORALE_OK);
    rendezvous_relay_close(relay);

    size_t bytes = sizeof sent.header + (size_t)sent.header.bytes * size;
    require(socket_receive(fd, &got.header, sizeof got.header, 0));
    if (sent.header.status == CHORALE_OK && sent.header.bytes <= MAX_ROUND_BYTES &&
        bytes <= sizeof sent)
        require(socket_receive(fd, got.data, bytes - sizeof got.header, 0) &&
                memcmp(&got, &sent, bytes) == 0);
    fd_close(&fd);
    fd_close(&parent);
}
