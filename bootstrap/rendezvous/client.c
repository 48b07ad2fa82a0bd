#include "bootstrap/rendezvous/client.h"

#include <errno.h>
#include <string.h>

#include "bootstrap/socket/connect.h"
#include "lib/host.h"
#include "lib/status.h"

/* The server knows who is missing, so it gets time to say so. Each relay gets a second more than
 * its parent, so that the first to give up is the one just below a rank that is silent. */
#define SERVER_GRACE_NS (5 * SECOND)

/* How long a rank that is giving up still tries to reach the server, to tell the others. */
#define LAST_TRY_NS SECOND

/* How long a rank that cannot reach its relay waits for the server to give a cause. */
#define CULPRIT_NS (500 * MILLISECOND)

chorale_status rendezvous_cancelled(void)
{
    return fail(CHORALE_ERR_ABORTED, "the communicator was aborted while it was being created");
}

chorale_status rendezvous_join(const struct unique_id *id, uint32_t rank,
                               struct rendezvous *rendezvous)
{
    struct hello hello = rendezvous_hello(&id->secret, rank);
    rendezvous->secret = id->secret;
    rendezvous->fd = connect_and_wait(&id->server, &hello, deadline_after(rendezvous->timeout_ns),
                                      rendezvous->cancel);
    if (rendezvous->fd >= 0)
        return CHORALE_OK;
    int cause = errno;
    if (cause == ECANCELED || ((cause == EMFILE || cause == ENFILE) && fd_spend_reserve()))
        rendezvous->fd = connect_and_wait(&id->server, &hello, deadline_after(LAST_TRY_NS), NULL);
    if (cause == ECANCELED)
        return rendezvous_cancelled();
    char where[256];
    listen_address_describe(&id->server, where, sizeof where);
    errno = cause;
    if (cause == EMFILE || cause == ENFILE)
        return fail_errno("opening a socket to %s", where);
    return fail(
        cause == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : CHORALE_ERR_PEER,
        "rank %u cannot reach the id's rendezvous server at %s: %m; the process that made the "
        "id must still be running, an id works only once, and CHORALE_IFNAME picks the "
        "network",
        rank, where);
}

void rendezvous_close(struct rendezvous *rendezvous)
{
    fd_close(&rendezvous->fd);
    rendezvous_relay_close(rendezvous->relay);
    rendezvous->relay = NULL;
}

static chorale_status lose_server(struct rendezvous *rendezvous)
{
    chorale_status status = rendezvous_parent_lost(&rendezvous->parent);
    rendezvous_close(rendezvous);
    return status;
}

static void send_round(const struct rendezvous *rendezvous, struct round_header header,
                       const void *data)
{
    header.version = CHORALE_VERSION;
    header.size = rendezvous->size;
    header.process = (uint32_t)host_process_token();
    header.timeout_ns = rendezvous->timeout_ns;
    uint64_t deadline_ns = deadline_after(SERVER_GRACE_NS);
    /* If this fails, the server has gone, and may have left its reason to be read. */
    if (socket_send(rendezvous->fd, &header, sizeof header, deadline_ns))
        socket_send(rendezvous->fd, data, header.bytes, deadline_ns);
}

static uint64_t deadline_for_server(const struct rendezvous *rendezvous)
{
    uint64_t grace_ns = SERVER_GRACE_NS + rendezvous->depth * SECOND;
    return rendezvous->timeout_ns == NEVER ? NEVER
                                           : deadline_after(rendezvous->timeout_ns + grace_ns);
}

static bool has_failed(const struct rendezvous *rendezvous)
{
    chorale_status status = rendezvous->fault ? fault_status(rendezvous->fault) : CHORALE_OK;
    return rendezvous->is_in_doubt ? status == CHORALE_ERR_SYSTEM : status != CHORALE_OK;
}

static chorale_status await_server(struct rendezvous *rendezvous, uint64_t deadline_ns)
{
    while (!socket_await(rendezvous->fd, rendezvous->cancel,
                         min_u64(deadline_ns, deadline_after(CLOCK_TICK_NS)))) {
        if (errno == ECANCELED)
            return rendezvous_cancelled();
        if (errno != ETIMEDOUT || clock_ns() >= deadline_ns)
            return lose_server(rendezvous);
        if (has_failed(rendezvous))
            return fault_report(rendezvous->fault);
        chorale_status status =
            rendezvous->check ? rendezvous->check(rendezvous->check_context) : CHORALE_OK;
        rendezvous->has_check_failed |= status != CHORALE_OK;
        if (status != CHORALE_OK)
            return status;
    }
    return CHORALE_OK;
}

static chorale_status receive_data(struct rendezvous *rendezvous, size_t bytes, void *data,
                                   uint64_t deadline_ns)
{
    chorale_status status = CHORALE_OK;
    for (size_t done = 0;
         status == CHORALE_OK && !socket_receive_more(rendezvous->fd, data, bytes, &done);)
        status =
            socket_would_block() ? await_server(rendezvous, deadline_ns) : lose_server(rendezvous);
    return status;
}

static chorale_status receive(struct rendezvous *rendezvous, uint32_t wanted, size_t bytes,
                              void *all)
{
    uint64_t deadline_ns = deadline_for_server(rendezvous);
    struct round_header answer;
    do {
        chorale_status status = await_server(rendezvous, deadline_ns);
        if (status != CHORALE_OK)
            return status;
        if (!socket_receive(rendezvous->fd, &answer, sizeof answer, deadline_ns))
            return lose_server(rendezvous);
        if (answer.status == CHORALE_IN_PROGRESS)
            rendezvous->parent = (struct rendezvous_parent){.has_rank = true, .rank = answer.size};
    } while (answer.status == CHORALE_IN_PROGRESS);
    rendezvous->is_in_doubt = false;
    if (answer.status == wanted) {
        rendezvous->check = NULL; /* all have come */
        return receive_data(rendezvous, bytes, all, deadline_ns);
    }
    rendezvous->has_refused_rank = answer.size == CHORALE_ERR_ARGUMENT;
    char message[MESSAGE_BYTES] = "";
    if (!socket_receive(rendezvous->fd, message, min_u64(answer.bytes, sizeof message - 1),
                        deadline_ns))
        return lose_server(rendezvous);
    rendezvous_close(rendezvous);
    return fail(answer.status && answer.status < CHORALE_IN_PROGRESS ? (chorale_status)answer.status
                                                                     : CHORALE_ERR_PEER,
                "%s", message);
}

static chorale_status receive_answer(struct rendezvous *rendezvous, size_t bytes, void *all)
{
    return receive(rendezvous, CHORALE_OK, bytes, all);
}

/* The server is heard meanwhile, also when it finds that the relay is late. */
static chorale_status await_relay(struct rendezvous *rendezvous, struct pollfd *polls, size_t count,
                                  uint64_t deadline_ns)
{
    if (socket_poll_unless(polls, count, rendezvous->cancel, deadline_after(CLOCK_TICK_NS)))
        return CHORALE_OK;
    if (errno == ECANCELED)
        return rendezvous_cancelled();
    return clock_ns() < deadline_ns ? rendezvous_poll(rendezvous) : lose_server(rendezvous);
}

/* A relay also ends when a rank above it dies. The server may be about to name that one. */
static chorale_status fail_to_reach(const struct placement *placement, uint32_t rank, int cause,
                                    struct rendezvous *rendezvous)
{
    errno = cause;
    if (cause == EMFILE || cause == ENFILE)
        return fail_errno("opening a socket to rank %u", placement->parent_rank);
    chorale_status status = CHORALE_OK;
    for (uint64_t end_ns = deadline_after(CULPRIT_NS); status == CHORALE_OK && clock_ns() < end_ns;)
        status = await_relay(rendezvous, NULL, 0, NEVER);
    if (status != CHORALE_OK)
        return status;
    char where[256];
    listen_address_describe(&placement->parent, where, sizeof where);
    errno = cause;
    return fail(CHORALE_ERR_PEER, "rank %u cannot reach rank %u at %s: %m", rank,
                placement->parent_rank, where);
}

static chorale_status connect_to_relay(const struct placement *placement, uint32_t rank,
                                       struct rendezvous *rendezvous, int *fd)
{
    struct hello hello = rendezvous_hello(&rendezvous->secret, rank);
    hello.tag = placement->is_relay;
    uint64_t deadline_ns = deadline_for_server(rendezvous);
    struct connector connector;
    connector_start(&placement->parent, &hello, &connector);
    chorale_status status = CHORALE_OK;
    while (status == CHORALE_OK && connector_advance(&connector, fd) == CONNECT_PENDING)
        status = await_relay(rendezvous, connector.attempts, MAX_ENDPOINTS, deadline_ns);
    connector_cancel(&connector);
    if (status == CHORALE_OK && *fd < 0)
        return fail_to_reach(placement, rank, connector.error, rendezvous);
    struct round_header attached;
    for (size_t done = 0;
         status == CHORALE_OK && !socket_receive_more(*fd, &attached, sizeof attached, &done);)
        status =
            socket_would_block()
                ? await_relay(rendezvous, &(struct pollfd){*fd, .events = POLLIN}, 1, deadline_ns)
                : fail_to_reach(placement, rank, errno, rendezvous);
    return status;
}

static chorale_status move_to_relay(const struct placement *placement, uint32_t rank,
                                    struct rendezvous *rendezvous) /* T2 */
{
    int fd = -1;
    chorale_status status = connect_to_relay(placement, rank, rendezvous, &fd);
    if (status != CHORALE_OK) {
        fd_close(&fd);
        return status;
    }
    send_round(rendezvous, (struct round_header){.status = ROUND_ATTACHED}, NULL);
    fd_close(&rendezvous->fd);
    rendezvous->fd = fd;
    rendezvous->parent = (struct rendezvous_parent){true, true, placement->parent_rank};
    rendezvous->depth = placement->depth;
    return CHORALE_OK;
}

chorale_status rendezvous_join_tree(const struct settings *settings, uint32_t rank,
                                    struct rendezvous *rendezvous)
{
    if (rendezvous->size <= settings->startup_fanout)
        return CHORALE_OK;
    struct listen_address address;
    struct placement placement = {0};
    chorale_status status =
        rendezvous_relay_open(settings, &rendezvous->secret, &address, &rendezvous->relay);
    if (status == CHORALE_OK) {
        send_round(rendezvous, (struct round_header){ROUND_OFFER, .bytes = sizeof address},
                   &address);
        status = receive(rendezvous, ROUND_PLACEMENT, sizeof placement, &placement);
    }
    if (status == CHORALE_OK && placement.parent.endpoint_count > MAX_ENDPOINTS)
        status = fail(CHORALE_ERR_PEER, "the rendezvous server sent a broken placement");
    if (status == CHORALE_OK && placement.depth)
        status = move_to_relay(&placement, rank, rendezvous);
    if (status == CHORALE_OK && placement.is_relay)
        return rendezvous_relay_start(rendezvous->relay, rank, rendezvous->size, rendezvous->parent,
                                      &rendezvous->fd);
    rendezvous_relay_close(rendezvous->relay);
    rendezvous->relay = NULL;
    return status;
}

chorale_status rendezvous_allgather(struct rendezvous *rendezvous, const void *mine, uint32_t bytes,
                                    void *all)
{
    send_round(rendezvous, (struct round_header){.bytes = bytes}, mine);
    chorale_status status = receive_answer(rendezvous, (size_t)bytes * rendezvous->size, all);
    rendezvous->check = NULL;
    if (rendezvous->later_timeout_ns)
        rendezvous->timeout_ns = rendezvous->later_timeout_ns;
    return status;
}

chorale_status rendezvous_poll(struct rendezvous *rendezvous)
{
    return socket_await(rendezvous->fd, NULL, 0) ? receive_answer(rendezvous, 0, NULL) : CHORALE_OK;
}

chorale_status rendezvous_finish(struct rendezvous *rendezvous)
{
    /* A server that has already hung up cannot hear this rank. */
    rendezvous->is_in_doubt = !socket_await(rendezvous->fd, NULL, 0);
    send_round(rendezvous, (struct round_header){.is_last = 1}, NULL);
    chorale_status status = receive_answer(rendezvous, 0, NULL);
    rendezvous_close(rendezvous);
    return status;
}

chorale_status rendezvous_quit(struct rendezvous *rendezvous, chorale_status status)
{
    const char *message = chorale_last_error();
    if (rendezvous->fd >= 0)
        send_round(rendezvous,
                   (struct round_header){.status = status,
                                         .bytes = strlen(message),
                                         .is_last = rendezvous->has_check_failed},
                   message);
    /* A peer that is gone may have given up for another's sake. The server knows who was first. */
    if (rendezvous->fd >= 0 && status == CHORALE_ERR_PEER &&
        socket_await(rendezvous->fd, rendezvous->cancel, deadline_after(LAST_TRY_NS))) {
        rendezvous->timeout_ns = LAST_TRY_NS;
        chorale_status result = receive_answer(rendezvous, 0, NULL);
        status = result == CHORALE_OK ? status : result;
    }
    rendezvous_close(rendezvous);
    fd_restock_reserve();
    return status;
}
