/* A peer sends any letters, in any pieces. A whole one is filed as it was sent. */
#include "bootstrap/control/message.c" // NOLINT(bugprone-suspicious-include): for the desk's task
#include "test/fuzz/rig.h"

void fuzz(void)
{
    struct job job;
    lonely_job_open(&job);
    struct messages *messages = job.messages = allocate(sizeof *messages);
    *messages = (struct messages){.job = &job, .lock = PTHREAD_MUTEX_INITIALIZER};
    desk_init("", serve, messages, &messages->desk);
    struct visitor *visitor = allocate(sizeof *visitor + sizeof(struct reading));
    int peer = open_pair(&visitor->fd);
    messages->desk.visitors = visitor;

    for (bool goes_on = true; goes_on && input_left();) {
        struct {
            struct message_header header;
            char data[UINT8_MAX];
        } sent = {{take_byte(), take_byte(), 0}, ""};
        size_t bytes = sizeof sent.header + sent.header.bytes, cut = take_byte() % bytes;
        take_bytes(sent.data, 8);
        bool is_sound = take_byte() % 4;
        if (!is_sound && take_byte() % 2)
            sent.header.fd_count = take_number(MAX_MESSAGE_FDS);
        else if (!is_sound)
            sent.header.bytes = (take_number(0) | CHORALE_MAX_MESSAGE_BYTES * 2) & ~(uint64_t)1;
        feed(peer, &sent, cut);
        goes_on = serve(messages, visitor);
        feed(peer, (char *)&sent + cut, bytes - cut);
        goes_on = goes_on && serve(messages, visitor) && is_sound;
        struct message *message = message_take(messages, visitor->peer, sent.header.tag);
        require(message ? memcmp(message->data, sent.data, bytes - sizeof sent.header) == 0
                        : !is_sound);
        message_free(message);
    }
    fd_close(&peer);
    job_close(&job);
}
