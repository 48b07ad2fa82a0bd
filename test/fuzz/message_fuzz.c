/* A peer sends any frames, in any pieces. A sound one is queued as it was sent, and just once. */
#include <string.h>

#include "bootstrap/control/message_queue.c" // NOLINT(bugprone-suspicious-include): for take_frame
#include "bootstrap/control/receiver.h"
#include "lib/fd.h"
#include "test/fuzz/fixture.h"

struct frame {
    struct message_header header;
    struct sha256_digest signature;
    char data[UINT8_MAX];
};

static struct frame make_frame(void)
{
    struct frame frame = {.header = {.sequence = take_byte(), .tag = take_byte() % 4}};
    frame.header.bytes = take_byte();
    take_bytes(frame.data, 8);
    uint8_t oddity = take_byte() % 16;
    if (oddity == 1)
        frame.header.fd_count = take_byte();
    if (oddity == 2)
        frame.header.bytes = (uint32_t)take_number(MAX_FRAME_BYTES) | 2 * MAX_FRAME_BYTES;
    if (oddity == 3 || oddity == 4)
        frame.header.flags = oddity == 3 ? CONTINUES : FRAME_CLOSES;
    if (oddity == 5) {
        struct announcement announcement = {frame.header.tag, take_byte() << take_byte() % 2 * 23};
        announcement.bytes *= announcement.bytes > UINT8_MAX ? KIB : 1;
        frame.header.flags = ANNOUNCES;
        frame.header.bytes = sizeof announcement - take_byte() % 2;
        memcpy(frame.data, &announcement, sizeof announcement);
    }
    return frame;
}

static void check_frame(struct job *job, const struct frame *frame, struct message *message)
{
    const struct message_header *header = &frame->header;
    take_frame(job->messages, message);
    message = message_dequeue(job, 0, header->tag);
    if (!header->flags && !header->fd_count)
        require(message && message->header.bytes == header->bytes &&
                memcmp(message->data, frame->data, header->bytes) == 0);
    else
        require(!header->fd_count || (!message && fault_status(&job->fault) != CHORALE_OK));
    message_free(message);
}

void fuzz(void)
{
    struct job job;
    fake_job_open(&job);
    job.messages = allocate(sizeof *job.messages);
    *job.messages = (struct message_queue){.job = &job, .lock = PTHREAD_MUTEX_INITIALIZER};
    struct receiver receiver = {.is_unix = true};
    int peer = open_pair(&receiver.fd);

    while (receiver.fd >= 0 && input_left()) {
        struct frame frame = make_frame();
        bool ends = frame.header.flags == FRAME_CLOSES || frame.header.bytes > MAX_FRAME_BYTES;
        bool is_new = frame.header.sequence > receiver.sequence;
        size_t bytes = FRAME_HEAD_BYTES + (ends ? 0 : frame.header.bytes),
               cut = take_byte() % bytes;
        struct message *message = NULL;
        feed(peer, &frame, cut);
        require(receiver_next(&receiver, &message) == RECEIVER_IDLE);
        feed(peer, (char *)&frame + cut, bytes - cut);
        require((receiver_next(&receiver, &message) == RECEIVER_MESSAGE) == (is_new && !ends));
        require((receiver.fd < 0) == ends);
        if (message)
            check_frame(&job, &frame, message);
    }
    fd_close(&peer);
    receiver_close(&receiver);
    message_queue_close(job.messages);
    free(job.ranks);
}
