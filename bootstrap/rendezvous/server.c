#include "bootstrap/rendezvous/server.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/socket/listener.h"
#include "bootstrap/socket/socket.h"
#include "lib/fault.h"
#include "lib/host.h"
#include "lib/log.h"

/* For a rank to finish sending its part of a round, or to take an answer. */
#define TRANSFER_NS (30 * SECOND)

/* After a failure the server stays this long, to give the reason to ranks still on their way. */
#define LINGER_NS (60 * SECOND)

struct server {
    struct listener *listener;
    struct secret secret;
    uint32_t size; /* 0 until the first rank has come */
    uint32_t first_rank, first_version;
    uint32_t arrivals, expected;
    uint32_t local_rank; /* a rank in this process, if there is one */
    bool has_local_rank;
    struct pollfd *polls; /* one for each rank, then the listener's */
    bool *has_sent;
    uint32_t senders;
    char *gathered; /* this round's bytes */
    struct round_header round;
    uint64_t round_start_ns, timeout_ns, late_ns;
    bool warned, finished;
    chorale_status result;
    uint32_t rank_status; /* of the rank that has ended the rendezvous, if one has */
    char reason[MESSAGE_BYTES];
};

/* The local rank is answered last, because it may then end the process, and the server with it. */
static uint32_t rank_in_order(const struct server *server, uint32_t turn)
{
    return (server->local_rank + 1 + turn) % server->size;
}

static void send_failure(const struct server *server, int *fd)
{
    struct round_header header = {
        .status = server->result, .bytes = strlen(server->reason), .size = server->rank_status};
    if (*fd >= 0 && socket_send(*fd, &header, sizeof header, 0))
        socket_send(*fd, server->reason, header.bytes, 0);
    fd_close(fd);
}

/* Ends the rendezvous for the reason in chorale_last_error(), unless `status` is CHORALE_OK. */
static void fail_rendezvous(struct server *server, chorale_status status)
{
    if (status == CHORALE_OK || server->result != CHORALE_OK)
        return;
    server->result = status;
    text_append(server->reason, sizeof server->reason, "%s", chorale_last_error());
    for (uint32_t turn = 0; turn < server->size; turn++)
        send_failure(server, &server->polls[rank_in_order(server, turn)].fd);
    server->round_start_ns = clock_ns();
    server->timeout_ns = LINGER_NS;
    server->warned = true;
}

static chorale_status receive_round(int fd, uint32_t rank, struct round_header *header, char *data)
{
    uint64_t deadline_ns = deadline_after(TRANSFER_NS);
    if (!socket_receive(fd, header, sizeof *header, deadline_ns) ||
        header->bytes > MAX_ROUND_BYTES || !socket_receive(fd, data, header->bytes, deadline_ns))
        return fail(CHORALE_ERR_PEER, "rank %u died or hung up during start-up", rank);
    return CHORALE_OK;
}

static void answer_all(struct server *server)
{
    size_t bytes = (size_t)server->round.bytes * server->size;
    /* A rank that has the last answer may at once start another rendezvous at the same address. */
    if (server->round.is_last) {
        listener_close(server->listener);
        server->listener = NULL;
    }
    for (uint32_t turn = 0; turn < server->size; turn++) {
        uint32_t rank = rank_in_order(server, turn);
        /* A rank that cannot be written to shows up when it is next read. */
        uint64_t deadline_ns = deadline_after(TRANSFER_NS);
        if (socket_send(server->polls[rank].fd, &server->round, sizeof server->round, deadline_ns))
            socket_send(server->polls[rank].fd, server->gathered, bytes, deadline_ns);
        server->has_sent[rank] = false;
    }
    server->senders = 0;
    server->round_start_ns = clock_ns();
    server->finished = server->round.is_last;
}

static chorale_status record(struct server *server, uint32_t rank,
                             const struct round_header *header, const char *data)
{
    server->rank_status = header->status;
    if (header->status != CHORALE_OK && header->is_last)
        return fail(fault_status_for_peers((chorale_status)header->status), "%.*s",
                    (int)header->bytes, data);
    if (header->status != CHORALE_OK)
        return fail(fault_status_for_peers((chorale_status)header->status),
                    "rank %u could not start: %.*s", rank, (int)header->bytes, data);
    if (server->senders == 0)
        server->round = *header;
    if (server->has_sent[rank] || header->bytes != server->round.bytes ||
        header->is_last != server->round.is_last)
        return fail(CHORALE_ERR_MISMATCH,
                    "rank %u is out of step in start-up; do all ranks run the same build?", rank);
    memcpy(server->gathered + (size_t)rank * header->bytes, data, header->bytes);
    server->has_sent[rank] = true;
    server->timeout_ns = min_u64(server->timeout_ns, header->timeout_ns);
    if (++server->senders == server->size)
        answer_all(server);
    return CHORALE_OK;
}

static chorale_status set_size(struct server *server, uint32_t rank,
                               const struct round_header *first)
{
    uint32_t size = (uint32_t)clamp_u64(first->size, 1, CHORALE_MAX_RANKS);
    server->polls = calloc(size + 1, sizeof *server->polls);
    server->has_sent = calloc(size, sizeof *server->has_sent);
    server->gathered = calloc(size, MAX_ROUND_BYTES);
    if (!server->polls || !server->has_sent || !server->gathered)
        return fail_memory("the rendezvous server");
    for (uint32_t i = 0; i < size; i++)
        server->polls[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    server->size = size;
    server->first_rank = rank;
    server->first_version = first->version;
    server->round_start_ns = clock_ns();
    return CHORALE_OK;
}

static chorale_status check_arrival(const struct server *server, uint32_t rank,
                                    const struct round_header *header)
{
    if (header->version != server->first_version)
        return fail(CHORALE_ERR_MISMATCH, "rank %u runs Chorale version %u, but rank %u runs %u",
                    rank, header->version, server->first_rank, server->first_version);
    if (header->size != server->size || rank >= server->size)
        return fail(CHORALE_ERR_MISMATCH, "rank %u gave a size of %u, but rank %u gave %u", rank,
                    header->size, server->first_rank, server->size);
    if (server->polls[rank].fd >= 0)
        return fail(CHORALE_ERR_MISMATCH, "two callers both claim to be rank %u", rank);
    return CHORALE_OK;
}

/* So that the others can name that rank if this process dies. */
static void announce_local_rank(const struct server *server, uint32_t arrival)
{
    struct round_header notice = {.status = CHORALE_IN_PROGRESS, .size = server->local_rank};
    for (uint32_t rank = 0; rank < server->size; rank++)
        if ((rank == arrival || server->local_rank == arrival) && server->polls[rank].fd >= 0)
            socket_send(server->polls[rank].fd, &notice, sizeof notice, 0);
}

static void admit(struct server *server, int fd, uint32_t rank)
{
    struct round_header header = {0};
    char data[MAX_ROUND_BYTES];
    server->arrivals++;
    fail_rendezvous(server, receive_round(fd, rank, &header, data));
    server->expected = (uint32_t)max_u64(server->expected, header.size);
    if (server->result == CHORALE_OK && !server->size)
        fail_rendezvous(server, set_size(server, rank, &header));
    if (server->result == CHORALE_OK)
        fail_rendezvous(server, check_arrival(server, rank, &header));
    if (server->result != CHORALE_OK) {
        send_failure(server, &fd);
        return;
    }
    server->polls[rank].fd = fd;
    if (header.process == (uint32_t)host_process_token() && !server->has_local_rank) {
        server->local_rank = rank;
        server->has_local_rank = true;
    }
    if (server->has_local_rank)
        announce_local_rank(server, rank);
    fail_rendezvous(server, record(server, rank, &header, data));
}

static void serve_listener(struct server *server)
{
    struct hello hello;
    int fd;
    chorale_status status = listener_next(server->listener, &hello, &fd);
    fail_rendezvous(server, status);
    server->finished |= status != CHORALE_OK;
    if (fd >= 0)
        admit(server, fd, (uint32_t)hello.from);
}

static void serve_rank(struct server *server, uint32_t rank)
{
    struct round_header header;
    char data[MAX_ROUND_BYTES];
    chorale_status status = receive_round(server->polls[rank].fd, rank, &header, data);
    fail_rendezvous(server, status == CHORALE_OK ? record(server, rank, &header, data) : status);
}

static void list_missing(const struct server *server, char *text, size_t capacity)
{
    const uint32_t shown = 16;
    uint32_t missing = 0;
    for (uint32_t rank = 0; rank < server->size; rank++)
        if (!server->has_sent[rank] && missing++ < shown)
            text_append(text, capacity, "%srank %u", missing > 1 ? ", " : "", rank);
    if (missing > shown)
        text_append(text, capacity, " and %u more", missing - shown);
}

static void handle_deadline(struct server *server)
{
    char missing[512] = "";
    list_missing(server, missing, sizeof missing);
    double waited_s = (double)(clock_ns() - server->round_start_ns) / SECOND;
    if (!server->warned && server->late_ns < server->timeout_ns)
        log_line(LOG_WARN, "start-up has waited %.0f s for %s", waited_s, missing);
    else if (server->result == CHORALE_OK)
        fail_rendezvous(server,
                        fail(CHORALE_ERR_TIMEOUT,
                             "start-up waited %.1f s for %s; CHORALE_TIMEOUT sets the limit",
                             waited_s, missing));
    else
        server->finished = true;
    server->warned = true;
}

static void serve(struct server *server)
{
    struct pollfd listening = {.fd = listener_fd(server->listener), .events = POLLIN};
    struct pollfd *polls = server->size ? server->polls : &listening;
    uint32_t size = server->size;
    polls[size] = listening;
    uint64_t limit_ns =
        server->warned ? server->timeout_ns : min_u64(server->timeout_ns, server->late_ns);
    bool unbounded = !server->round_start_ns || limit_ns == NEVER;
    uint64_t deadline_ns = unbounded ? NEVER : server->round_start_ns + limit_ns;
    listener_sweep(server->listener);
    if (!socket_poll(polls, size + 1, min_u64(deadline_ns, deadline_after(SECOND)))) {
        if (errno == ETIMEDOUT) {
            if (clock_ns() >= deadline_ns)
                handle_deadline(server);
            return;
        }
        fail_rendezvous(
            server,
            fail_errno("watching %u ranks from the process that made the id; ulimit -n must "
                       "be higher than that",
                       size));
        server->finished = true;
        return;
    }
    for (uint32_t rank = 0; rank < size && !server->finished; rank++)
        if (polls[rank].revents && polls[rank].fd >= 0)
            serve_rank(server, rank);
    if (polls[size].revents && !server->finished)
        serve_listener(server);
    server->finished |=
        server->result != CHORALE_OK && server->expected && server->arrivals >= server->expected;
}

static void server_free(struct server *server)
{
    listener_close(server->listener);
    for (uint32_t rank = 0; rank < server->size; rank++)
        fd_close(&server->polls[rank].fd);
    free(server->polls);
    free(server->has_sent);
    free(server->gathered);
    free(server);
}

static void *run(void *argument)
{
    struct server *server = argument;
    while (!server->finished)
        serve(server);
    server_free(server);
    return NULL;
}

static const struct secret *find_secret(void *server, uint64_t to)
{
    (void)to;
    return &((struct server *)server)->secret;
}

chorale_status rendezvous_server_start_at(const struct settings *settings, struct unique_id *id)
{
    struct server *server = malloc(sizeof *server);
    if (!server)
        return fail_memory("the rendezvous server");
    *server = (struct server){
        .secret = id->secret, .timeout_ns = NEVER, .late_ns = settings->warn_after_ns};
    chorale_status status = listener_open(&id->server, find_secret, server, &server->listener);
    pthread_t thread;
    if (status == CHORALE_OK)
        status = host_start_thread("chorale-server", run, server, &thread);
    if (status == CHORALE_OK)
        pthread_detach(thread);
    else
        server_free(server);
    return status;
}

static chorale_status start_on_interfaces(const struct settings *settings, struct unique_id *id)
{
    chorale_status status = listen_address_from_interfaces(settings->ifname, &id->server);
    return status == CHORALE_OK ? rendezvous_server_start_at(settings, id) : status;
}

chorale_status rendezvous_server_start(const struct settings *settings, struct unique_id *id)
{
    id->magic = UNIQUE_ID_MAGIC;
    chorale_status status = host_random(&id->secret, sizeof id->secret);
    return status == CHORALE_OK ? start_on_interfaces(settings, id) : status;
}

chorale_status rendezvous_server_start_derived(const struct settings *settings,
                                               const struct secret *shared, struct derived_id *id)
{
    chorale_status status = host_random(&id->nonce, sizeof id->nonce);
    if (status != CHORALE_OK)
        return status;
    struct unique_id whole = unique_id_from(id, shared);
    status = start_on_interfaces(settings, &whole);
    id->server = whole.server;
    return status;
}
