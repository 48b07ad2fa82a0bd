/* The root's side of meeting.h. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/rendezvous/client.h"
#include "bootstrap/socket/listener.h"
#include "bootstrap/socket/socket.h"
#include "lib/fault.h"
#include "lib/host.h"
#include "lib/log.h"

/* For a member to finish a speech that it has begun, or to take an answer. */
#define TRANSFER_NS (30 * SECOND)

/* After a failure the root stays this long, to give the reason to members still on their way. */
#define LINGER_NS (60 * SECOND)

struct root {
    struct listener *listener;
    uint32_t size; /* 0 until the first member has come */
    uint32_t first_rank, first_version;
    uint32_t arrivals, expected;
    uint32_t resident; /* a member in this process, if there is one */
    bool has_resident;
    struct pollfd *polls; /* one for each rank, then the listener's */
    bool *has_spoken;
    uint32_t speakers;
    char *minutes; /* this round's bytes */
    struct round_header round;
    uint64_t round_start_ns, timeout_ns, late_ns, refusal_linger_ns;
    bool warned, finished;
    chorale_status verdict;
    uint32_t members_status; /* of the one that has ended the meeting, if one has */
    char reason[MESSAGE_BYTES];
};

/* The resident hears last, because it may then end the process, and the root with it. */
static uint32_t rank_in_turn(const struct root *root, uint32_t turn)
{
    return (root->resident + 1 + turn) % root->size;
}

static void dismiss(const struct root *root, int *fd)
{
    struct round_header round_header = {
        .status = root->verdict, .bytes = strlen(root->reason), .size = root->members_status};
    if (*fd >= 0 && socket_send(*fd, &round_header, sizeof round_header, 0))
        socket_send(*fd, root->reason, round_header.bytes, 0);
    fd_close(fd);
}

/* Ends the meeting for the reason in chorale_last_error(), unless `status` is CHORALE_OK. */
static void judge(struct root *root, chorale_status status)
{
    if (status == CHORALE_OK || root->verdict != CHORALE_OK)
        return;
    root->verdict = status;
    text_append(root->reason, sizeof root->reason, "%s", chorale_last_error());
    for (uint32_t turn = 0; turn < root->size; turn++)
        dismiss(root, &root->polls[rank_in_turn(root, turn)].fd);
    root->round_start_ns = clock_ns();
    root->timeout_ns = max_u64(
        LINGER_NS, root->members_status == CHORALE_ERR_ARGUMENT ? root->refusal_linger_ns : 0);
    root->warned = true;
}

static chorale_status hear(int fd, uint32_t rank, struct round_header *round_header, char *data)
{
    uint64_t deadline_ns = deadline_after(TRANSFER_NS);
    if (!socket_receive(fd, round_header, sizeof *round_header, deadline_ns) ||
        round_header->bytes > MAX_ROUND_BYTES ||
        !socket_receive(fd, data, round_header->bytes, deadline_ns))
        return fail(CHORALE_ERR_PEER, "rank %u died or hung up during start-up", rank);
    return CHORALE_OK;
}

static void answer_all(struct root *root)
{
    size_t bytes = (size_t)root->round.bytes * root->size;
    /* A member that has the last answer may at once start another meeting at the same address. */
    if (root->round.is_last) {
        listener_close(root->listener);
        root->listener = NULL;
    }
    for (uint32_t turn = 0; turn < root->size; turn++) {
        uint32_t rank = rank_in_turn(root, turn);
        /* A member that cannot be written to shows up when it is next read. */
        uint64_t deadline_ns = deadline_after(TRANSFER_NS);
        if (socket_send(root->polls[rank].fd, &root->round, sizeof root->round, deadline_ns))
            socket_send(root->polls[rank].fd, root->minutes, bytes, deadline_ns);
        root->has_spoken[rank] = false;
    }
    root->speakers = 0;
    root->round_start_ns = clock_ns();
    root->finished = root->round.is_last;
}

static chorale_status record(struct root *root, uint32_t rank,
                             const struct round_header *round_header, const char *data)
{
    root->members_status = round_header->status;
    if (round_header->status != CHORALE_OK && round_header->is_last)
        return fail(fault_status_for_peers((chorale_status)round_header->status), "%.*s",
                    (int)round_header->bytes, data);
    if (round_header->status != CHORALE_OK)
        return fail(fault_status_for_peers((chorale_status)round_header->status),
                    "rank %u could not start: %.*s", rank, (int)round_header->bytes, data);
    if (root->speakers == 0)
        root->round = *round_header;
    if (root->has_spoken[rank] || round_header->bytes != root->round.bytes ||
        round_header->is_last != root->round.is_last)
        return fail(CHORALE_ERR_MISMATCH,
                    "rank %u is out of step in start-up; do all ranks run the same build?", rank);
    memcpy(root->minutes + (size_t)rank * round_header->bytes, data, round_header->bytes);
    root->has_spoken[rank] = true;
    root->timeout_ns = min_u64(root->timeout_ns, round_header->timeout_ns);
    if (++root->speakers == root->size)
        answer_all(root);
    return CHORALE_OK;
}

static chorale_status set_seats(struct root *root, uint32_t rank, const struct round_header *first)
{
    uint32_t size = (uint32_t)clamp_u64(first->size, 1, CHORALE_MAX_RANKS);
    root->polls = calloc(size + 1, sizeof *root->polls);
    root->has_spoken = calloc(size, sizeof *root->has_spoken);
    root->minutes = calloc(size, MAX_ROUND_BYTES);
    if (!root->polls || !root->has_spoken || !root->minutes)
        return fail_memory("the meeting point");
    for (uint32_t i = 0; i < size; i++)
        root->polls[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    root->size = size;
    root->first_rank = rank;
    root->first_version = first->version;
    root->round_start_ns = clock_ns();
    return CHORALE_OK;
}

static chorale_status check_newcomer(const struct root *root, uint32_t rank,
                                     const struct round_header *round_header)
{
    if (round_header->version != root->first_version)
        return fail(CHORALE_ERR_MISMATCH, "rank %u runs Chorale version %u, but rank %u runs %u",
                    rank, round_header->version, root->first_rank, root->first_version);
    if (round_header->size != root->size || rank >= root->size)
        return fail(CHORALE_ERR_MISMATCH, "rank %u gave a size of %u, but rank %u gave %u", rank,
                    round_header->size, root->first_rank, root->size);
    if (root->polls[rank].fd >= 0)
        return fail(CHORALE_ERR_MISMATCH, "two callers both claim to be rank %u", rank);
    return CHORALE_OK;
}

/* So that they can name it if this process dies. */
static void introduce_resident(const struct root *root, uint32_t newcomer)
{
    struct round_header aside = {.status = CHORALE_IN_PROGRESS, .size = root->resident};
    for (uint32_t rank = 0; rank < root->size; rank++)
        if ((rank == newcomer || root->resident == newcomer) && root->polls[rank].fd >= 0)
            socket_send(root->polls[rank].fd, &aside, sizeof aside, 0);
}

static void admit(struct root *root, int fd, uint32_t rank)
{
    struct round_header round_header = {0};
    char data[MAX_ROUND_BYTES];
    root->arrivals++;
    judge(root, hear(fd, rank, &round_header, data));
    root->expected = (uint32_t)max_u64(root->expected, round_header.size);
    if (root->verdict == CHORALE_OK && !root->size)
        judge(root, set_seats(root, rank, &round_header));
    if (root->verdict == CHORALE_OK)
        judge(root, check_newcomer(root, rank, &round_header));
    if (root->verdict != CHORALE_OK) {
        dismiss(root, &fd);
        return;
    }
    root->polls[rank].fd = fd;
    if (round_header.process == (uint32_t)host_process_token() && !root->has_resident) {
        root->resident = rank;
        root->has_resident = true;
    }
    if (root->has_resident)
        introduce_resident(root, rank);
    judge(root, record(root, rank, &round_header, data));
}

static void serve_listener(struct root *root)
{
    struct hello hello;
    int fd;
    chorale_status status = listener_next(root->listener, &hello, &fd);
    judge(root, status);
    root->finished |= status != CHORALE_OK;
    if (fd >= 0)
        admit(root, fd, hello.from);
}

static void serve_member(struct root *root, uint32_t rank)
{
    struct round_header round_header;
    char data[MAX_ROUND_BYTES];
    chorale_status status = hear(root->polls[rank].fd, rank, &round_header, data);
    judge(root, status == CHORALE_OK ? record(root, rank, &round_header, data) : status);
}

static void list_missing(const struct root *root, char *text, size_t capacity)
{
    const uint32_t most = 16;
    uint32_t missing = 0;
    for (uint32_t rank = 0; rank < root->size; rank++)
        if (!root->has_spoken[rank] && missing++ < most)
            text_append(text, capacity, "%srank %u", missing > 1 ? ", " : "", rank);
    if (missing > most)
        text_append(text, capacity, " and %u more", missing - most);
}

static void time_is_up(struct root *root)
{
    char missing[512] = "";
    list_missing(root, missing, sizeof missing);
    double waited_s = (double)(clock_ns() - root->round_start_ns) / SECOND;
    if (!root->warned && root->late_ns < root->timeout_ns)
        log_line(LOG_WARN, "start-up has waited %.0f s for %s", waited_s, missing);
    else if (root->verdict == CHORALE_OK)
        judge(root, fail(CHORALE_ERR_TIMEOUT,
                         "start-up waited %.1f s for %s; CHORALE_TIMEOUT sets the limit", waited_s,
                         missing));
    else
        root->finished = true;
    root->warned = true;
}

static void serve(struct root *root)
{
    struct pollfd listen_fd = {.fd = listener_fd(root->listener), .events = POLLIN};
    struct pollfd *polls = root->size ? root->polls : &listen_fd;
    uint32_t part_ranks = root->size;
    polls[part_ranks] = listen_fd;
    uint64_t patience_ns =
        root->warned ? root->timeout_ns : min_u64(root->timeout_ns, root->late_ns);
    bool unbounded = !root->round_start_ns || patience_ns == NEVER;
    uint64_t deadline_ns = unbounded ? NEVER : root->round_start_ns + patience_ns;
    listener_sweep(root->listener);
    if (!socket_poll(polls, part_ranks + 1, min_u64(deadline_ns, deadline_after(SECOND)))) {
        if (errno == ETIMEDOUT) {
            if (clock_ns() >= deadline_ns)
                time_is_up(root);
            return;
        }
        judge(root,
              fail_errno("watching %u ranks from the process that made the id; ulimit -n must "
                         "be higher than that",
                         part_ranks));
        root->finished = true;
        return;
    }
    for (uint32_t rank = 0; rank < part_ranks && !root->finished; rank++)
        if (polls[rank].revents && polls[rank].fd >= 0)
            serve_member(root, rank);
    if (polls[part_ranks].revents && !root->finished)
        serve_listener(root);
    root->finished |=
        root->verdict != CHORALE_OK && root->expected && root->arrivals >= root->expected;
}

static void root_free(struct root *root)
{
    listener_close(root->listener);
    for (uint32_t rank = 0; rank < root->size; rank++)
        fd_close(&root->polls[rank].fd);
    free(root->polls);
    free(root->has_spoken);
    free(root->minutes);
    free(root);
}

static void *run(void *argument)
{
    struct root *root = argument;
    while (!root->finished)
        serve(root);
    root_free(root);
    return NULL;
}

static chorale_status start(const struct settings *settings, const char *ifnames,
                            uint64_t refusal_linger_ns, struct unique_id *unique_id)
{
    struct root *root = calloc(1, sizeof *root);
    if (!root)
        return fail_memory("the meeting point");
    root->timeout_ns = NEVER;
    root->refusal_linger_ns = refusal_linger_ns;
    root->late_ns = settings->warn_after_ns;
    chorale_status status = listener_open(ifnames, &unique_id->secret, HELLO_TO_SERVER,
                                          &unique_id->root, &root->listener);
    pthread_t thread;
    if (status == CHORALE_OK)
        status = host_start_thread("chorale-root", run, root, &thread);
    if (status == CHORALE_OK)
        pthread_detach(thread);
    else
        root_free(root);
    return status;
}

chorale_status rendezvous_server_start(const struct settings *settings, struct unique_id *unique_id)
{
    unique_id->magic = UNIQUE_ID_MAGIC;
    chorale_status status = host_random(&unique_id->secret, sizeof unique_id->secret);
    return status == CHORALE_OK ? start(settings, settings->ifname, 0, unique_id) : status;
}

chorale_status rendezvous_server_start_derived(const struct settings *settings,
                                               const struct secret *shared,
                                               uint64_t refusal_linger_ns,
                                               struct derived_id *derived_id)
{
    chorale_status status = host_random(&derived_id->nonce, sizeof derived_id->nonce);
    if (status != CHORALE_OK)
        return status;
    struct unique_id unique_id = unique_id_from(derived_id, shared);
    status = start(settings, settings->ifname, refusal_linger_ns, &unique_id);
    derived_id->root = unique_id.root;
    return status;
}

chorale_status rendezvous_server_start_at(const struct settings *settings,
                                          struct unique_id *unique_id)
{
    return start(settings, NULL, 0, unique_id);
}
