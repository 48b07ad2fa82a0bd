/* Callers send anything, in any pieces. Just those with the secret and the rank are admitted. */
#include <string.h>

#include "bootstrap/listener.h"
#include "test/fuzz/rig.h"

#define CALLERS 3

static const struct hello good = {.secret = {{1, 2, 3, [15] = 4}}, .to = 3};
static struct listener *listener;
static struct contact contact;

struct caller {
    int fd;
    size_t sent;
    struct {
        struct hello hello;
        char rest[8]; /* H3, and what is for the taker */
    } words;
};

static void call(struct caller *caller)
{
    struct address address = contact_unix_address(&contact);
    *caller = (struct caller){.fd = socket_open(AF_UNIX)};
    require(connect(caller->fd, &address.any, address.length) == 0);
    caller->words.hello = good;
    for (int flips = take_byte() % 4; flips > 0; flips--) {
        size_t at = take_byte() % sizeof caller->words;
        ((unsigned char *)&caller->words)[at] ^= take_byte();
    }
}

static void say_more(struct caller *caller)
{
    size_t before = caller->sent;
    caller->sent = min_u64(before + take_byte(), sizeof caller->words);
    feed(caller->fd, (char *)&caller->words + before, caller->sent - before);

    const struct hello *said = &caller->words.hello;
    bool is_due = before <= sizeof good && caller->sent > sizeof good && said->to == good.to &&
                  memcmp(&said->secret, &good.secret, sizeof good.secret) == 0;
    struct hello heard;
    int fd;
    require(listener_next(listener, &heard, &fd) == CHORALE_OK);
    require((fd >= 0) == is_due);
    require(fd < 0 || memcmp(&heard, said, sizeof heard) == 0);
    fd_close(&fd);
}

void fuzz(void)
{
    if (!listener)
        require(listener_open("lo", &good.secret, good.to, &contact, &listener) == CHORALE_OK);
    struct caller callers[CALLERS];
    for (size_t i = 0; i < CALLERS; i++)
        call(&callers[i]);
    for (int step = 0; step < 16 && input_left(); step++)
        say_more(&callers[take_byte() % CALLERS]);
    for (size_t i = 0; i < CALLERS; i++)
        fd_close(&callers[i].fd);
    int fd;
    require(listener_next(listener, &(struct hello){0}, &fd) == CHORALE_OK && fd < 0);
}
