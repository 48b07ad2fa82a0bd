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

chorale_status meeting_give_up(void)
{
    return fail(CHORALE_ERR_ABORTED, "the communicator was aborted while it was being created");
}

chorale_status meeting_join(const struct invitation *invitation, uint32_t rank,
                            struct meeting *meeting)
{
    struct hello hello = {invitation->secret, rank, HELLO_TO_ROOT, PURPOSE_JOIN, 0};
    meeting->secret = invitation->secret;
    meeting->fd = dial_and_wait(&invitation->root, &hello, deadline_after(meeting->timeout_ns),
                                meeting->cancel_fds[0]);
    if (meeting->fd >= 0)
        return CHORALE_OK;
    int cause = errno;
    if (cause == ECANCELED || ((cause == EMFILE || cause == ENFILE) && fd_spend_reserve()))
        meeting->fd = dial_and_wait(&invitation->root, &hello, deadline_after(FAREWELL_NS), -1);
    if (cause == ECANCELED)
        return meeting_give_up();
    char where[256];
    contact_describe(&invitation->root, where, sizeof where);
    errno = cause;
    if (cause == EMFILE || cause == ENFILE)
        return fail_errno("opening a socket to %s", where);
    return fail(cause == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : CHORALE_ERR_PEER,
                "rank %u cannot reach the id's meeting point at %s: %m; the process that made the "
                "id must still be running, an id works only once, and CHORALE_IFNAME picks the "
                "network",
                rank, where);
}

static chorale_status lose_root(struct meeting *meeting)
{
    chorale_status status = fail(errno == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : CHORALE_ERR_PEER,
                                 "lost %sthe process that made the id%s during start-up: %m",
                                 meeting->root_name, *meeting->root_name ? "," : "");
    fd_close(&meeting->fd);
    return status;
}

static void speak(const struct meeting *meeting, struct speech speech, const void *data)
{
    speech.version = CHORALE_VERSION;
    speech.size = meeting->size;
    speech.process = (uint32_t)host_process_token();
    speech.timeout_ns = meeting->timeout_ns;
    uint64_t deadline_ns = deadline_after(ROOT_GRACE_NS);
    /* If this fails, the root has gone, and may have left its reason to be read. */
    if (socket_send(meeting->fd, &speech, sizeof speech, deadline_ns))
        socket_send(meeting->fd, data, speech.bytes, deadline_ns);
}

static chorale_status await_root(struct meeting *meeting, uint64_t deadline_ns)
{
    while (!socket_await(meeting->fd, meeting->cancel_fds, MAX_CANCEL_FDS,
                         min_u64(deadline_ns, deadline_after(CLOCK_TICK_NS)))) {
        if (errno == ECANCELED)
            return meeting_give_up();
        if (errno != ETIMEDOUT || clock_ns() >= deadline_ns)
            return lose_root(meeting);
        chorale_status status =
            meeting->watch ? meeting->watch(meeting->watch_context) : CHORALE_OK;
        meeting->has_watch_failed |= status != CHORALE_OK;
        if (status != CHORALE_OK)
            return status;
    }
    return CHORALE_OK;
}

static chorale_status hear_answer(struct meeting *meeting, size_t bytes, void *all)
{
    uint64_t deadline_ns =
        meeting->timeout_ns == NEVER ? NEVER : deadline_after(meeting->timeout_ns + ROOT_GRACE_NS);
    struct speech answer;
    do {
        chorale_status status = await_root(meeting, deadline_ns);
        if (status != CHORALE_OK)
            return status;
        if (!socket_receive(meeting->fd, &answer, sizeof answer, deadline_ns))
            return lose_root(meeting);
        if (answer.status == CHORALE_IN_PROGRESS)
            snprintf(meeting->root_name, sizeof meeting->root_name, "rank %u, ", answer.size);
    } while (answer.status == CHORALE_IN_PROGRESS);
    meeting->is_in_doubt = false;
    if (answer.status == CHORALE_OK)
        return socket_receive(meeting->fd, all, bytes, deadline_ns) ? CHORALE_OK
                                                                    : lose_root(meeting);
    meeting->has_refused_member = answer.size == CHORALE_ERR_ARGUMENT;
    char message[MESSAGE_BYTES] = "";
    if (!socket_receive(meeting->fd, message, min_u64(answer.bytes, sizeof message - 1),
                        deadline_ns))
        return lose_root(meeting);
    fd_close(&meeting->fd);
    return fail(answer.status < CHORALE_IN_PROGRESS ? (chorale_status)answer.status
                                                    : CHORALE_ERR_PEER,
                "%s", message);
}

chorale_status meeting_gather(struct meeting *meeting, const void *mine, uint32_t bytes, void *all)
{
    speak(meeting, (struct speech){.bytes = bytes}, mine);
    chorale_status status = hear_answer(meeting, (size_t)bytes * meeting->size, all);
    meeting->watch = NULL;
    if (meeting->later_timeout_ns)
        meeting->timeout_ns = meeting->later_timeout_ns;

    return status;
}

chorale_status meeting_finish(struct meeting *meeting)
{
    /* A root that has already hung up cannot hear this member. */
    meeting->is_in_doubt = !socket_await(meeting->fd, NULL, 0, 0);
    speak(meeting, (struct speech){.is_last = 1}, NULL);
    chorale_status status = hear_answer(meeting, 0, NULL);
    fd_close(&meeting->fd);
    return status;
}

chorale_status meeting_hand_over(struct meeting *meeting, const struct settings *settings,
                                 bool hosts, uint32_t host, struct invitation *next)
{
    struct referral own = {0}, *all = calloc(meeting->size, sizeof *all);
    if (!all)
        return fail_memory("the invitations");
    chorale_status status =
        hosts ? root_start_derived(settings, &meeting->secret, 0, &own) : CHORALE_OK;
    if (status == CHORALE_OK)
        status = meeting_gather(meeting, &own, sizeof own, all);
    if (status == CHORALE_OK && next) {
        *next = invitation_from(&all[host], &meeting->secret);
        if (!referral_is_valid(&all[host]))
            status = fail(CHORALE_ERR_PEER, "rank %u sent a broken invitation", host);
    }
    free(all);
    return status == CHORALE_OK ? meeting_finish(meeting) : status;
}

chorale_status meeting_quit(struct meeting *meeting, chorale_status status)
{
    const char *message = chorale_last_error();
    if (meeting->fd >= 0)
        speak(meeting,
              (struct speech){
                  .status = status, .bytes = strlen(message), .is_last = meeting->has_watch_failed},
              message);
    /* A peer that is gone may have given up for another's sake. The root knows who was first. */
    if (meeting->fd >= 0 && status == CHORALE_ERR_PEER &&
        socket_await(meeting->fd, meeting->cancel_fds, 1, deadline_after(FAREWELL_NS))) {
        meeting->cancel_fds[1] = -1; /* a parent's failure, which may be the very reason */
        meeting->timeout_ns = FAREWELL_NS;
        chorale_status verdict = hear_answer(meeting, 0, NULL);
        status = verdict == CHORALE_OK ? status : verdict;
    }
    fd_close(&meeting->fd);
    fd_restock_reserve();
    return status;
}
