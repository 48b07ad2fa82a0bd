/* Ranks send anything, in any order. What the server answers is everyone's bytes, or a failure.
 *
 * This file stands in for the listener. It is always ready, so the server asks it once in every
 * turn, and it then takes one step of the input. That makes a run repeatable although it has a
 * thread. */
#include <semaphore.h>
#include <string.h>
#include <sys/eventfd.h>

#include "bootstrap/rendezvous/server.h"
#include "bootstrap/socket/listener.h"
#include "test/fuzz/fixture.h"

#define CLIENTS 4

static struct client {
    int fd;
    uint32_t rank;
    bool has_sent; /* in this round */
    char data[2 * MAX_ROUND_BYTES];
} clients[CLIENTS];

static uint32_t size; /* what the first client gave */
static int always_ready;
static pthread_key_t thread_end;
static sem_t ended;

/* One of the tree's messages, which leaves the round as it is or else fails it. */
static void send_tree_message(const struct client *client, uint32_t status)
{
    struct round_header header = {status, .size = size ? size : CLIENTS, .timeout_ns = NEVER};
    size = header.size;
    if (status == ROUND_RELAYED) {
        header.size = (uint32_t)take_number(CLIENTS);
        feed(client->fd, &header, sizeof header);
        header.status = ROUND_PING;
    }
    header.bytes = status == ROUND_OFFER ? sizeof(struct listen_address) - take_byte() % 2 : 0;
    feed(client->fd, &header, sizeof header);
    feed(client->fd, client->data, header.bytes);
}

static void send_round(struct client *client)
{
    struct round_header round_header = {0};
    round_header.size =
        take_byte() % (CLIENTS + 2); /* a huge one costs a gigabyte and shows nothing */
    size = size ? size : round_header.size;
    round_header.bytes = (uint32_t)take_number(MAX_ROUND_BYTES);
    memset(client->data, take_byte(), sizeof client->data);
    uint8_t oddities = take_byte();
    round_header.is_last = oddities & 1;
    round_header.version = oddities & 2;
    round_header.process = oddities & 16 ? (uint32_t)host_process_token() : 0;
    round_header.status = oddities & 4 ? take_byte() : CHORALE_OK;
    size_t whole = sizeof round_header + round_header.bytes;
    size_t sent = min_u64(oddities & 8 ? take_byte() : sizeof client->data, whole);
    feed(client->fd, &round_header, min_u64(sent, sizeof round_header));
    feed(client->fd, client->data, sent - min_u64(sent, sizeof round_header));
    if (sent < whole) /* or the server would wait for the rest */
        shutdown(client->fd, SHUT_WR);
    client->has_sent = sent == whole && round_header.status == CHORALE_OK;
}

static void check_gathered(int fd, const struct round_header *answer)
{
    for (uint32_t rank = 0; rank < size; rank++) {
        char data[MAX_ROUND_BYTES];
        require(answer->bytes <= sizeof data && socket_receive(fd, data, answer->bytes, 0));
        const struct client *sender = clients;
        while (sender < clients + CLIENTS && !(sender->has_sent && sender->rank == rank))
            sender++;
        require(sender < clients + CLIENTS && memcmp(data, sender->data, answer->bytes) == 0);
    }
}

static bool is_notice(int fd, const struct round_header *answer)
{
    struct placement placement;
    if (answer->status == ROUND_PLACEMENT)
        require(socket_receive(fd, &placement, sizeof placement, 0) && placement.depth < size &&
                placement.parent_rank < size);
    return answer->status == CHORALE_IN_PROGRESS || answer->status == ROUND_PLACEMENT ||
           answer->status == ROUND_PING;
}

static void read_answers(void)
{
    bool is_round_over = false;
    for (struct client *client = clients; client < clients + CLIENTS; client++) {
        struct round_header answer;
        char reason[MESSAGE_BYTES];
        bool has_answer;
        do
            has_answer = client->fd >= 0 && socket_receive(client->fd, &answer, sizeof answer, 0);
        while (has_answer && is_notice(client->fd, &answer));
        if (!has_answer)
            continue;
        is_round_over = true;
        if (answer.status == CHORALE_OK)
            check_gathered(client->fd, &answer);
        else
            require(answer.status < CHORALE_IN_PROGRESS && answer.bytes < sizeof reason &&
                    socket_receive(client->fd, reason, answer.bytes, 0));
    }
    for (size_t i = 0; is_round_over && i < CLIENTS; i++)
        clients[i].has_sent = false;
}

static void announce_end(void *semaphore)
{
    sem_post(semaphore);
}

chorale_status listener_open(struct listen_address *address, secret_lookup *find_secret,
                             void *context, struct listener **out)
{
    (void)address, (void)find_secret, (void)context, (void)out;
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
    read_answers();
    if (!input_left())
        return fail(CHORALE_ERR_SYSTEM, "the input has ended"); /* and so does the server */
    struct client *client = &clients[take_byte() % CLIENTS];
    if (client->fd < 0) {
        client->fd = open_pair(fd);
        client->rank = (uint32_t)take_number(0);
        *hello = (struct hello){.from = client->rank};
    }
    uint32_t status = ROUND_OFFER + take_byte() % 16;
    if (status <= ROUND_PING)
        send_tree_message(client, status);
    else
        send_round(client);
    return CHORALE_OK;
}

/* The server has more to free after this, so wait for the end of its thread. */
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
    for (size_t i = 0; i < CLIENTS; i++)
        clients[i] = (struct client){.fd = -1};
    require(
        rendezvous_server_start_at(&(struct settings){.startup_fanout = 2, .warn_after_ns = NEVER},
                                   &(struct unique_id){0}) == CHORALE_OK);
    while (sem_wait(&ended) != 0)
        continue;
    read_answers();
    for (size_t i = 0; i < CLIENTS; i++)
        fd_close(&clients[i].fd);
    pthread_key_delete(thread_end);
    fd_close(&always_ready);
}
