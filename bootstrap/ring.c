#include "bootstrap/ring.h"

#include <errno.h>
#include <string.h>

#include "bootstrap/socket.h"

#define BULLETIN_NS (2 * SECOND)
#define REPAIR_NS (10 * SECOND)

/* For a neighbour to take in a goodbye. Closing sooner could reset the connection and lose it. */
#define PARTING_NS (250 * MILLISECOND)

enum news { GREETING, GOODBYE, FAILURE, JOURNAL, RECEIPT };

struct bulletin {
    uint32_t news, status;
    union {
        char message[MESSAGE_BYTES];
        struct journal journal;
    };
};

void ring_init(struct job *job, struct ring *ring)
{
    *ring = (struct ring){.job = job};
    for (size_t i = 0; i < MAX_NEIGHBOURS; i++)
        ring->neighbours[i] = (struct neighbour){.fd = -1, .rank = job->rank};
}

chorale_status ring_dial_next(const struct job *job, int *fd)
{
    uint32_t next = (job->rank + 1) % job->size;
    chorale_status status = job_dial(job, next, PURPOSE_WATCH, fd);
    struct bulletin greeting;
    uint64_t deadline_ns = deadline_after(job->settings.timeout_ns);
    if (status != CHORALE_OK || (socket_await(*fd, &job->fault.event_fd, 1, deadline_ns) &&
                                 socket_receive(*fd, &greeting, sizeof greeting, deadline_ns)))
        return status;
    fd_close(fd);
    if (fault_status(&job->fault) != CHORALE_OK)
        return fault_report(&job->fault);
    return fail(CHORALE_ERR_PEER, "lost %s during start-up", job_name(job, next).text);
}

void ring_add_next(struct ring *ring, int fd)
{
    uint32_t next = (ring->job->rank + 1) % ring->job->size;
    ring->neighbours[0] = (struct neighbour){.fd = fd, .rank = next, .greeted = true};
}

/* The socket's buffer always has room, and a neighbour that has gone shows up when it is read. */
static void tell(struct neighbour *neighbour, const struct bulletin *bulletin)
{
    if (!socket_send(neighbour->fd, bulletin, sizeof *bulletin, 0) && !neighbour->error)
        neighbour->error = errno;
}

void ring_add_previous(struct ring *ring, uint32_t rank, int fd)
{
    for (size_t i = 1; i < MAX_NEIGHBOURS && !ring->has_left; i++) {
        struct neighbour *neighbour = &ring->neighbours[i];
        if (neighbour->fd < 0) {
            *neighbour = (struct neighbour){.fd = fd, .rank = rank, .greeted = true};
            tell(neighbour, &(struct bulletin){.news = GREETING});
            return;
        }
    }
    fd_close(&fd);
}

void ring_fill_polls(const struct ring *ring, struct pollfd polls[RING_POLLS])
{
    for (size_t i = 0; i < RING_POLLS; i++)
        polls[i] = (struct pollfd){.fd = i < MAX_NEIGHBOURS ? ring->neighbours[i].fd : -1,
                                   .events = POLLIN};
    if (ring->dial_deadline_ns)
        memcpy(polls + MAX_NEIGHBOURS, ring->dial.attempts, sizeof ring->dial.attempts);
}

static void lose(struct job *job, struct neighbour *neighbour, int error)
{
    struct rank_name name = job_name(job, neighbour->rank);
    if (neighbour->greeted && socket_was_cut(neighbour->error ? neighbour->error : error))
        fault_raise(&job->fault, CHORALE_ERR_PEER,
                    "the host of %s has stopped answering %s: it is down, or the network is cut; "
                    "CHORALE_NETWORK_TIMEOUT sets the limit",
                    name.text, job_name(job, job->rank).text);
    else if (neighbour->greeted)
        fault_raise(&job->fault, CHORALE_ERR_PEER,
                    "%s died, or ended without destroying its communicator", name.text);
    fd_close(&neighbour->fd);
}

static void hear(struct ring *ring, struct neighbour *neighbour)
{
    struct job *job = ring->job;
    struct bulletin bulletin;
    if (!socket_receive(neighbour->fd, &bulletin, sizeof bulletin, deadline_after(BULLETIN_NS))) {
        lose(job, neighbour, errno);
    } else if (bulletin.news == GREETING) {
        neighbour->greeted = true;
    } else if (bulletin.news == FAILURE) {
        fault_raise(&job->fault, fault_status_for_peers((chorale_status)bulletin.status), "%.*s",
                    MESSAGE_BYTES - 1, bulletin.message);
        neighbour->told = true;
    } else if (bulletin.news == JOURNAL) {
        ring->heard = bulletin.journal;
        ring->heard_from = neighbour->rank;
        tell(neighbour, &(struct bulletin){.news = RECEIPT});
    } else if (bulletin.news == RECEIPT) {
        neighbour->owes_receipt = false;
    } else {
        fd_close(&neighbour->fd);
    }
}

static void run_audit(struct ring *ring, bool is_last)
{
    struct neighbour *next = &ring->neighbours[0];
    struct bulletin bulletin = {.news = JOURNAL};
    if (!ring->audit.journal)
        return;
    journal_copy(ring->audit.journal, &bulletin.journal);
    for (size_t i = 0; i < JOURNAL_ENTRIES; i++) {
        const struct journal_entry *mine = &bulletin.journal.entries[i];
        const struct journal_entry *theirs = &ring->heard.entries[i];
        if (journal_entry_is_whole(mine) && journal_entry_is_whole(theirs) &&
            mine->number == theirs->number && !chorale_signature_equal(mine->call, theirs->call))
            ring->audit.object(ring->job, ring->heard_from, mine->call, theirs->call);
    }
    if (next->fd < 0 || (next->owes_receipt && !is_last) ||
        memcmp(&ring->sent, &bulletin.journal, sizeof ring->sent) == 0)
        return;
    ring->sent = bulletin.journal;
    next->owes_receipt = true;
    tell(next, &bulletin);
}

void ring_set_audit(struct ring *ring, struct audit audit)
{
    run_audit(ring, true);
    ring->audit = audit;
}

static void spread_failure(struct ring *ring)
{
    const struct fault *fault = &ring->job->fault;
    struct bulletin bulletin = {.news = FAILURE, .status = fault_status(fault)};
    if (bulletin.status == CHORALE_OK)
        return;
    memcpy(bulletin.message, fault->message, sizeof bulletin.message);
    for (size_t i = 0; i < MAX_NEIGHBOURS; i++) {
        struct neighbour *neighbour = &ring->neighbours[i];
        if (neighbour->fd >= 0 && !neighbour->told)
            tell(neighbour, &bulletin);
        neighbour->told = true;
    }
}

/* A rank that cannot be reached is taken to have left. */
static void repair_ring(struct ring *ring, bool may_start)
{
    const struct job *job = ring->job;
    struct neighbour *next = &ring->neighbours[0];
    while (next->fd < 0 && next->rank != job->rank) {
        if (!ring->dial_deadline_ns) {
            if (!may_start)
                return;
            *next = (struct neighbour){.fd = -1, .rank = (next->rank + 1) % job->size};
            if (next->rank == job->rank)
                return;
            struct hello hello = job_hello(job, next->rank, PURPOSE_WATCH);
            dial_start(&job->members[next->rank].contact, &hello, &ring->dial);
            ring->dial_deadline_ns = deadline_after(REPAIR_NS);
        }
        if (dial_advance(&ring->dial, &next->fd) == DIAL_PENDING &&
            clock_ns() < ring->dial_deadline_ns)
            return;
        dial_cancel(&ring->dial);
        ring->dial_deadline_ns = 0;
        next->told = false;
        may_start = true;
    }
}

void ring_serve(struct ring *ring, bool is_tick)
{
    struct pollfd polls[RING_POLLS];
    ring_fill_polls(ring, polls);
    if (socket_poll(polls, MAX_NEIGHBOURS, 0))
        for (size_t i = 0; i < MAX_NEIGHBOURS; i++)
            if (polls[i].revents)
                hear(ring, &ring->neighbours[i]);
    repair_ring(ring, is_tick && !ring->has_left);
    if (is_tick)
        run_audit(ring, false);
    spread_failure(ring);
}

void ring_leave(struct ring *ring)
{
    spread_failure(ring);
    if (ring->dial_deadline_ns)
        dial_cancel(&ring->dial);
    ring->dial_deadline_ns = 0;
    ring->has_left = true;
    for (size_t i = 0; i < MAX_NEIGHBOURS; i++)
        if (ring->neighbours[i].fd >= 0)
            tell(&ring->neighbours[i], &(struct bulletin){.news = GOODBYE});
    uint64_t deadline_ns = deadline_after(PARTING_NS);
    for (size_t i = 0; i < MAX_NEIGHBOURS; i++) {
        struct bulletin bulletin = {.news = GREETING};
        while (ring->neighbours[i].fd >= 0 && bulletin.news != GOODBYE &&
               socket_receive(ring->neighbours[i].fd, &bulletin, sizeof bulletin, deadline_ns))
            ;
        fd_close(&ring->neighbours[i].fd);
    }
}
