/* Clients send each step in any pieces, and spoil any of it. Just the faultless are admitted. */
#include <string.h>

#include "bootstrap/socket/listener.h"
#include "test/fuzz/fixture.h"

#define CLIENTS 3

static const struct hello good = {.secret = {{1, 2, 3, [15] = 4}}, .to = 3};
static struct listener *listener;
static struct listen_address listen_address = {.unix_name = ANY_UNIX_NAME};

static const struct secret *find_secret(void *context, uint64_t to)
{
    (void)context;
    return to == good.to ? &good.secret : NULL;
}

struct steps {
    struct signed_hello hello;
    struct sha256_digest response;
};

struct client {
    int fd;
    size_t sent;
    struct transcript transcript;
    struct steps steps;
    unsigned char flips[sizeof(struct steps)];
    bool is_spoilt;
};

static void connect_client(struct client *client, uint32_t rank)
{
    struct address address = listen_address_unix(&listen_address);
    *client =
        (struct client){.fd = socket_open(AF_UNIX),
                        .transcript.initiator = {
                            .from = rank, .to = good.to, .unix_name = listen_address.unix_name}};
    require(connect(client->fd, &address.any, address.length) == 0);
    client->steps.hello =
        (struct signed_hello){client->transcript.initiator,
                              transcript_sign(&client->transcript, &good.secret, LABEL_HELLO)};
    for (int flips = take_byte() % 4; flips > 0; flips--) {
        size_t at = take_byte() % sizeof client->flips;
        client->flips[at] ^= take_byte();
    }
}

static void send_more(struct client *client)
{
    struct challenge challenge;
    if (socket_receive(client->fd, &challenge, sizeof challenge, 0)) {
        /* A spoilt destination is said to have left. */
        const bool has_left = !memcmp(&challenge, &(struct challenge){0}, sizeof challenge);
        require(client->sent == sizeof client->steps.hello && client->is_spoilt == has_left &&
                has_left == (client->steps.hello.initiator.to != good.to));
        client->transcript.listener = challenge.nonce;
        client->steps.response = transcript_sign(&client->transcript, &good.secret, LABEL_RESPONSE);
    }
    size_t before = client->sent, hello_bytes = sizeof client->steps.hello;
    client->sent =
        min_u64(before + take_byte(), before < hello_bytes ? hello_bytes : sizeof client->steps);
    for (size_t i = before; i < client->sent; i++) {
        ((unsigned char *)&client->steps)[i] ^= client->flips[i];
        client->is_spoilt |= client->flips[i];
    }
    feed(client->fd, (char *)&client->steps + before, client->sent - before);

    struct hello received;
    int fd;
    require(listener_next(listener, &received, &fd) == CHORALE_OK);
    require((fd >= 0) ==
            (before < client->sent && client->sent == sizeof client->steps && !client->is_spoilt));
    require(fd < 0 || received.from == client->transcript.initiator.from);
    fd_close(&fd);
}

void fuzz(void)
{
    if (!listener)
        require(listener_open(&listen_address, find_secret, NULL, &listener) == CHORALE_OK);
    struct client clients[CLIENTS];
    for (uint32_t i = 0; i < CLIENTS; i++)
        connect_client(&clients[i], i);
    for (int step = 0; step < 16 && input_left(); step++)
        send_more(&clients[take_byte() % CLIENTS]);
    for (size_t i = 0; i < CLIENTS; i++)
        fd_close(&clients[i].fd);
    int fd;
    require(listener_next(listener, &(struct hello){0}, &fd) == CHORALE_OK && fd < 0);
}
