/* A peer sends any letters, in any pieces. A whole one is filed as it was sent. */
#include "bootstrap/control/message.c" // NOLINT(bugprone-suspicious-include): for the desk's task
#include "test/fuzz/rig.h"

void fuzz(void)
{
    struct job job;
    lonely_job_open(&job);
    struct mail *mail = job.mail = allocate(sizeof *mail);
    *mail = (struct mail){.job = &job, .lock = PTHREAD_MUTEX_INITIALIZER};
    desk_init("", serve, mail, &mail->desk);
    struct visitor *visitor = allocate(sizeof *visitor + sizeof(struct reading));
    int peer = open_pair(&visitor->fd);
    mail->desk.visitors = visitor;

    for (bool goes_on = true; goes_on && input_left();) {
        struct {
            struct envelope envelope;
            char data[UINT8_MAX];
        } sent = {{take_byte(), take_byte(), 0}, ""};
        size_t bytes = sizeof sent.envelope + sent.envelope.bytes, cut = take_byte() % bytes;
        take_bytes(sent.data, 8);
        bool is_sound = take_byte() % 4;
        if (!is_sound && take_byte() % 2)
            sent.envelope.fd_count = take_number(MOST_LETTER_FDS);
        else if (!is_sound)
            sent.envelope.bytes = (take_number(0) | CHORALE_MAX_MESSAGE_BYTES * 2) & ~(uint64_t)1;
        feed(peer, &sent, cut);
        goes_on = serve(mail, visitor);
        feed(peer, (char *)&sent + cut, bytes - cut);
        goes_on = goes_on && serve(mail, visitor) && is_sound;
        struct letter *letter = mail_take(mail, visitor->peer, sent.envelope.tag);
        require(letter ? memcmp(letter->data, sent.data, bytes - sizeof sent.envelope) == 0
                       : !is_sound);
        letter_free(letter);
    }
    fd_close(&peer);
    job_close(&job);
}
