/* Callers say each step in any pieces, and spoil any of it. Just the faultless are admitted. */
#include <string.h>

#include "bootstrap/socket/listener.h"
#include "test/fuzz/rig.h"

#define CALLERS 3

static const struct hello good = {.secret = {{1, 2, 3, [15] = 4}}, .to = 3};
static struct listener *listener;
static struct listen_address listen_address;

struct words {
    struct signed_hello hello;
    struct sha256_digest response;
};

struct caller {
    int fd;
    size_t sent;
    struct transcript transcript;
    struct words words;
    unsigned char flips[sizeof(struct words)];
    bool is_spoilt;
};

static void call(struct caller *caller, uint32_t rank)
{
    struct address address = listen_address_unix_address(&listen_address);
    *caller = (struct caller){.fd = socket_open(AF_UNIX),
                              .transcript.initiator = {.from = rank, .to = good.to}};
    require(connect(caller->fd, &address.any, address.length) == 0);
    caller->words.hello =
        (struct signed_hello){caller->transcript.initiator,
                              transcript_sign(&caller->transcript, &good.secret, LABEL_HELLO)};
    for (int flips = take_byte() % 4; flips > 0; flips--) {
        size_t at = take_byte() % sizeof caller->flips;
        caller->flips[at] ^= take_byte();
    }
}

static void say_more(struct caller *caller)
{
    struct challenge challenge;
    if (socket_receive(caller->fd, &challenge, sizeof challenge, 0)) {
        require(caller->sent == sizeof caller->words.hello && !caller->is_spoilt);
        caller->transcript.listener = challenge.nonce;
        caller->words.response = transcript_sign(&caller->transcript, &good.secret, LABEL_RESPONSE);
    }
    size_t before = caller->sent, hello_bytes = sizeof caller->words.hello;
    caller->sent =
        min_u64(before + take_byte(), before < hello_bytes ? hello_bytes : sizeof caller->words);
    for (size_t i = before; i < caller->sent; i++) {
        ((unsigned char *)&caller->words)[i] ^= caller->flips[i];
        caller->is_spoilt |= caller->flips[i];
    }
    feed(caller->fd, (char *)&caller->words + before, caller->sent - before);

    struct hello heard;
    int fd;
    require(listener_next(listener, &heard, &fd) == CHORALE_OK);
    require((fd >= 0) ==
            (before < caller->sent && caller->sent == sizeof caller->words && !caller->is_spoilt));
    require(fd < 0 || heard.from == caller->transcript.initiator.from);
    fd_close(&fd);
}

void fuzz(void)
{
    if (!listener)
        require(listener_open("lo", &good.secret, good.to, &listen_address, &listener) ==
                CHORALE_OK);
    struct caller callers[CALLERS];
    for (uint32_t i = 0; i < CALLERS; i++)
        call(&callers[i], i);
    for (int step = 0; step < 16 && input_left(); step++)
        say_more(&callers[take_byte() % CALLERS]);
    for (size_t i = 0; i < CALLERS; i++)
        fd_close(&callers[i].fd);
    int fd;
    require(listener_next(listener, &(struct hello){0}, &fd) == CHORALE_OK && fd < 0);
}
