/* Members say anything, in any order. What the root answers is everyone's bytes, or a failure.
 *
 * This file stands in for the listener. It is always ready, so the root asks it once in every turn,
 * and it then takes one step of the input. That makes a run repeatable although it has a thread. */
#include <semaphore.h>
#include <string.h>
#include <sys/eventfd.h>

#include "bootstrap/socket/listener.h"
#include "test/fuzz/rig.h"

#define CALLERS 4

static struct caller {
    int fd;
    uint32_t rank;
    bool has_spoken; /* in this round */
    char data[2 * MAX_ROUND_BYTES];
} callers[CALLERS];

static uint32_t size; /* what the first caller gave */
static int always_ready;
static pthread_key_t thread_end;
static sem_t ended;

static void speak(struct caller *caller)
{
    struct round_header round_header = {0};
    round_header.size =
        take_byte() % (CALLERS + 2); /* a huge one costs a gigabyte and shows nothing */
    size = size ? size : round_header.size;
    round_header.bytes = (uint32_t)take_number(MAX_ROUND_BYTES);
    memset(caller->data, take_byte(), sizeof caller->data);
    uint8_t oddities = take_byte();
    round_header.is_last = oddities & 1;
    round_header.version = oddities & 2;
    round_header.process = oddities & 16 ? (uint32_t)host_process_token() : 0;
    round_header.status = oddities & 4 ? (uint32_t)take_number(0) : CHORALE_OK;
    size_t whole = sizeof round_header + round_header.bytes;
    size_t sent = min_u64(oddities & 8 ? take_byte() : sizeof caller->data, whole);
    feed(caller->fd, &round_header, min_u64(sent, sizeof round_header));
    feed(caller->fd, caller->data, sent - min_u64(sent, sizeof round_header));
    if (sent < whole) /* or the root would wait for the rest */
        shutdown(caller->fd, SHUT_WR);
    caller->has_spoken = sent == whole && round_header.status == CHORALE_OK;
}

static void check_minutes(int fd, const struct round_header *answer)
{
    for (uint32_t rank = 0; rank < size; rank++) {
        char data[MAX_ROUND_BYTES];
        require(answer->bytes <= sizeof data && socket_receive(fd, data, answer->bytes, 0));
        const struct caller *speaker = callers;
        while (speaker < callers + CALLERS && !(speaker->has_spoken && speaker->rank == rank))
            speaker++;
        require(speaker < callers + CALLERS && memcmp(data, speaker->data, answer->bytes) == 0);
    }
}

static void hear_answers(void)
{
    bool is_round_over = false;
    for (struct caller *caller = callers; caller < callers + CALLERS; caller++) {
        struct round_header answer;
        char reason[MESSAGE_BYTES];
        bool has_answer;
        do
            has_answer = caller->fd >= 0 && socket_receive(caller->fd, &answer, sizeof answer, 0);
        while (has_answer && answer.status == CHORALE_IN_PROGRESS);
        if (!has_answer)
            continue;
        is_round_over = true;
        if (answer.status == CHORALE_OK)
            check_minutes(caller->fd, &answer);
        else
            require(answer.status < CHORALE_IN_PROGRESS && answer.bytes < sizeof reason &&
                    socket_receive(caller->fd, reason, answer.bytes, 0));
    }
    for (size_t i = 0; is_round_over && i < CALLERS; i++)
        callers[i].has_spoken = false;
}

static void announce_end(void *semaphore)
{
    sem_post(semaphore);
}

chorale_status listener_open(const char *ifnames, const struct secret *secret, uint32_t rank,
                             struct listen_address *listen_address, struct listener **out)
{
    (void)ifnames, (void)secret, (void)rank, (void)listen_address, (void)out;
    return CHORALE_OK;
}

int listener_fd(const struct listener *listener)
{
    (void)listener;
    return always_ready;
}

void listener_sweep(struct listener *listener)
{
    (void)listener;
}

chorale_status listener_next(struct listener *listener, struct hello *hello, int *fd)
{
    (void)listener;
    *fd = -1;
    hear_answers();
    if (!input_left())
        return fail(CHORALE_ERR_SYSTEM, "the input has ended"); /* and so does the root */
    struct caller *caller = &callers[take_byte() % CALLERS];
    if (caller->fd < 0) {
        caller->fd = open_pair(fd);
        caller->rank = (uint32_t)take_number(0);
        *hello = (struct hello){.from = caller->rank, .to = HELLO_TO_SERVER};
    }
    speak(caller);
    return CHORALE_OK;
}

/* The root has more to free after this, so wait for the end of its thread. */
void listener_close(struct listener *listener)
{
    (void)listener;
    pthread_setspecific(thread_end, &ended);
}

void fuzz(void)
{
    always_ready = eventfd(1, 0);
    require(always_ready >= 0 && pthread_key_create(&thread_end, announce_end) == 0);
    sem_init(&ended, 0, 0);
    size = 0;
    for (size_t i = 0; i < CALLERS; i++)
        callers[i] = (struct caller){.fd = -1};
    require(rendezvous_server_start(&(struct settings){.warn_after_ns = NEVER},
                                    &(struct unique_id){0}) == CHORALE_OK);
    while (sem_wait(&ended) != 0)
        continue;
    hear_answers();
    for (size_t i = 0; i < CALLERS; i++)
        fd_close(&callers[i].fd);
    pthread_key_delete(thread_end);
    fd_close(&always_ready);
}
