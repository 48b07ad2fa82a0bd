#include "bootstrap/rendezvous/client.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/socket/connect.h"
#include "lib/host.h"
#include "lib/status.h"

/* The root knows who is missing, so it gets time to say so. */
#define ROOT_GRACE_NS (5 * SECOND)

/* How long a member that is giving up still tries to reach the root, so that the others hear. */
#define FAREWELL_NS SECOND

chorale_status rendezvous_give_up(void)
{
    return fail(CHORALE_ERR_ABORTED, "the communicator was aborted while it was being created");
}

chorale_status rendezvous_join(const struct unique_id *unique_id, uint32_t rank,
                               struct rendezvous *rendezvous)
{
    struct hello hello = {unique_id->secret, rank, HELLO_TO_SERVER, SERVICE_JOIN, 0};
    rendezvous->secret = unique_id->secret;
    rendezvous->fd =
        connect_and_wait(&unique_id->root, &hello, deadline_after(rendezvous->timeout_ns),
                         rendezvous->cancel_fds[0]);
    if (rendezvous->fd >= 0)
        return CHORALE_OK;
    int cause = errno;
    if (cause == ECANCELED || ((cause == EMFILE || cause == ENFILE) && fd_spend_reserve()))
        rendezvous->fd =
            connect_and_wait(&unique_id->root, &hello, deadline_after(FAREWELL_NS), -1);
    if (cause == ECANCELED)
        return rendezvous_give_up();
    char where[256];
    listen_address_describe(&unique_id->root, where, sizeof where);
    errno = cause;
    if (cause == EMFILE || cause == ENFILE)
        return fail_errno("opening a socket to %s", where);
    return fail(cause == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : CHORALE_ERR_PEER,
                "rank %u cannot reach the id's meeting point at %s: %m; the process that made the "
                "id must still be running, an id works only once, and CHORALE_IFNAME picks the "
                "network",
                rank, where);
}

static chorale_status lose_root(struct rendezvous *rendezvous)
{
    chorale_status status = fail(errno == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : CHORALE_ERR_PEER,
                                 "lost %sthe process that made the id%s during start-up: %m",
                                 rendezvous->server_name, *rendezvous->server_name ? "," : "");
    fd_close(&rendezvous->fd);
    return status;
}

static void speak(const struct rendezvous *rendezvous, struct round_header round_header,
                  const void *data)
{
    round_header.version = CHORALE_VERSION;
    round_header.size = rendezvous->size;
    round_header.process = (uint32_t)host_process_token();
    round_header.timeout_ns = rendezvous->timeout_ns;
    uint64_t deadline_ns = deadline_after(ROOT_GRACE_NS);
    /* If this fails, the root has gone, and may have left its reason to be read. */
    if (socket_send(rendezvous->fd, &round_header, sizeof round_header, deadline_ns))
        socket_send(rendezvous->fd, data, round_header.bytes, deadline_ns);
}

static chorale_status await_root(struct rendezvous *rendezvous, uint64_t deadline_ns)
{
    while (!socket_await(rendezvous->fd, rendezvous->cancel_fds, MAX_CANCEL_FDS,
                         min_u64(deadline_ns, deadline_after(CLOCK_TICK_NS)))) {
        if (errno == ECANCELED)
            return rendezvous_give_up();
        if (errno != ETIMEDOUT || clock_ns() >= deadline_ns)
            return lose_root(rendezvous);
        chorale_status status =
            rendezvous->watch ? rendezvous->watch(rendezvous->watch_context) : CHORALE_OK;
        rendezvous->has_watch_failed |= status != CHORALE_OK;
        if (status != CHORALE_OK)
            return status;
    }
    return CHORALE_OK;
}

static chorale_status hear_answer(struct rendezvous *rendezvous, size_t bytes, void *all)
{
    uint64_t deadline_ns = rendezvous->timeout_ns == NEVER
                               ? NEVER
                               : deadline_after(rendezvous->timeout_ns + ROOT_GRACE_NS);
    struct round_header answer;
    do {
        chorale_status status = await_root(rendezvous, deadline_ns);
        if (status != CHORALE_OK)
            return status;
        if (!socket_receive(rendezvous->fd, &answer, sizeof answer, deadline_ns))
            return lose_root(rendezvous);
        if (answer.status == CHORALE_IN_PROGRESS)
            snprintf(rendezvous->server_name, sizeof rendezvous->server_name, "rank %u, ",
                     answer.size);
    } while (answer.status == CHORALE_IN_PROGRESS);
    rendezvous->is_in_doubt = false;
    if (answer.status == CHORALE_OK)
        return socket_receive(rendezvous->fd, all, bytes, deadline_ns) ? CHORALE_OK
                                                                       : lose_root(rendezvous);
    rendezvous->has_refused_member = answer.size == CHORALE_ERR_ARGUMENT;
    char message[MESSAGE_BYTES] = "";
    if (!socket_receive(rendezvous->fd, message, min_u64(answer.bytes, sizeof message - 1),
                        deadline_ns))
        return lose_root(rendezvous);
    fd_close(&rendezvous->fd);
    return fail(answer.status < CHORALE_IN_PROGRESS ? (chorale_status)answer.status
                                                    : CHORALE_ERR_PEER,
                "%s", message);
}

chorale_status rendezvous_allgather(struct rendezvous *rendezvous, const void *mine, uint32_t bytes,
                                    void *all)
{
    speak(rendezvous, (struct round_header){.bytes = bytes}, mine);
    chorale_status status = hear_answer(rendezvous, (size_t)bytes * rendezvous->size, all);
    rendezvous->watch = NULL;
    if (rendezvous->later_timeout_ns)
        rendezvous->timeout_ns = rendezvous->later_timeout_ns;

    return status;
}

chorale_status rendezvous_finish(struct rendezvous *rendezvous)
{
    /* A root that has already hung up cannot hear this member. */
    rendezvous->is_in_doubt = !socket_await(rendezvous->fd, NULL, 0, 0);
    speak(rendezvous, (struct round_header){.is_last = 1}, NULL);
    chorale_status status = hear_answer(rendezvous, 0, NULL);
    fd_close(&rendezvous->fd);
    return status;
}

chorale_status rendezvous_hand_over(struct rendezvous *rendezvous, const struct settings *settings,
                                    bool hosts, uint32_t host, struct unique_id *next)
{
    struct derived_id own = {0}, *all = calloc(rendezvous->size, sizeof *all);
    if (!all)
        return fail_memory("the invitations");
    chorale_status status =
        hosts ? rendezvous_server_start_derived(settings, &rendezvous->secret, 0, &own)
              : CHORALE_OK;
    if (status == CHORALE_OK)
        status = rendezvous_allgather(rendezvous, &own, sizeof own, all);
    if (status == CHORALE_OK && next) {
        *next = unique_id_from(&all[host], &rendezvous->secret);
        if (!derived_id_is_valid(&all[host]))
            status = fail(CHORALE_ERR_PEER, "rank %u sent a broken invitation", host);
    }
    free(all);
    return status == CHORALE_OK ? rendezvous_finish(rendezvous) : status;
}

chorale_status rendezvous_quit(struct rendezvous *rendezvous, chorale_status status)
{
    const char *message = chorale_last_error();
    if (rendezvous->fd >= 0)
        speak(rendezvous,
              (struct round_header){.status = status,
                                    .bytes = strlen(message),
                                    .is_last = rendezvous->has_watch_failed},
              message);
    /* A peer that is gone may have given up for another's sake. The root knows who was first. */
    if (rendezvous->fd >= 0 && status == CHORALE_ERR_PEER &&
        socket_await(rendezvous->fd, rendezvous->cancel_fds, 1, deadline_after(FAREWELL_NS))) {
        rendezvous->cancel_fds[1] = -1; /* a parent's failure, which may be the very reason */
        rendezvous->timeout_ns = FAREWELL_NS;
        chorale_status verdict = hear_answer(rendezvous, 0, NULL);
        status = verdict == CHORALE_OK ? status : verdict;
    }
    fd_close(&rendezvous->fd);
    fd_restock_reserve();
    return status;
}
