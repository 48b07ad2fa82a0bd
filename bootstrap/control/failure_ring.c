#include "bootstrap/control/failure_ring.h"

#include <errno.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>

#include "bootstrap/socket/socket.h"

#define BULLETIN_NS (2 * SECOND)
#define REPAIR_NS (10 * SECOND)

/* For a neighbour to take in a goodbye. Closing sooner could reset the connection and lose it. */
#define PARTING_NS (250 * MILLISECOND)

#define EACH_NEIGHBOUR(each, ring) \
    for (struct neighbour * (each) = (ring)->neighbours; \
         (each) < (ring)->neighbours + MAX_NEIGHBOURS; (each)++)

enum news { CONN_INFO, GOODBYE, FAILURE, CALL_LOG, RECEIPT, CHECK, ANSWER, DROP };

struct bulletin {
    uint32_t news, status, leaver;
    union {
        char message[MESSAGE_BYTES]; /* of a failure */
        struct known_calls calls;    /* with any other news */
    };
};

void ring_init(struct job *job, struct ring *ring)
{
    *ring = (struct ring){
        .job = job, .last_turn_ns = clock_monotonic_ns(), .shortest_patience_ns = NEVER};
    for (uint32_t rank = 0; rank < job->size; rank++)
        ring->shortest_patience_ns =
            min_u64(ring->shortest_patience_ns, job->ranks[rank].patience_ns);
    EACH_NEIGHBOUR (neighbour, ring)
        *neighbour = (struct neighbour){.fd = -1, .rank = job->rank};
}

chorale_status ring_connect_next(const struct job *job, int *fd)
{
    uint32_t next = (job->rank + 1) % job->size;
    chorale_status status = job_connect(job, next, SERVICE_WATCH, fd);
    struct bulletin conn_info;
    uint64_t deadline_ns = deadline_after(job->connect_timeout_ns);
    if (status != CHORALE_OK || (socket_await(*fd, &job->fault.event_fd, 1, deadline_ns) &&
                                 socket_receive(*fd, &conn_info, sizeof conn_info, deadline_ns)))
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

static bool is_in_use(const struct neighbour *neighbour)
{
    return neighbour->fd >= 0 || neighbour->connect_tries;
}

static void hang_up(struct neighbour *neighbour)
{
    if (neighbour->connect_tries)
        connector_cancel(&neighbour->connector);
    fd_close(&neighbour->fd);
    *neighbour = (struct neighbour){.fd = -1, .rank = neighbour->rank};
}

/* The socket's buffer always has room, and a neighbour that has gone shows up when it is read. */
static void tell(const struct ring *ring, struct neighbour *neighbour, enum news news)
{
    const struct fault *fault = &ring->job->fault;
    struct bulletin bulletin = {.news = news,
                                .status = fault_status(fault),
                                .leaver = ring->job->leaver,
                                .calls = ring->known};
    if (news == FAILURE)
        memcpy(bulletin.message, fault->message, sizeof bulletin.message);
    if (!socket_send(neighbour->fd, &bulletin, sizeof bulletin, 0) && !neighbour->error)
        neighbour->error = errno;
}

void ring_add_previous(struct ring *ring, uint32_t rank, int fd)
{
    struct neighbour newcomer = {.fd = fd, .rank = rank, .greeted = true};
    for (size_t i = 1; i < MAX_NEIGHBOURS && !ring->has_left; i++) {
        if (!is_in_use(&ring->neighbours[i])) {
            tell(ring, &newcomer, CONN_INFO);
            ring->neighbours[i] = newcomer;
            return;
        }
    }
    tell(ring, &newcomer, GOODBYE);
    hang_up(&newcomer);
}

size_t ring_fill_polls(const struct ring *ring, struct pollfd polls[RING_POLLS])
{
    size_t count = 0;
    for (size_t i = 0; i < MAX_NEIGHBOURS; i++) {
        const struct neighbour *neighbour = &ring->neighbours[i];
        if (neighbour->fd >= 0)
            polls[count++] = (struct pollfd){.fd = neighbour->fd, .events = POLLIN};
        for (size_t j = 0; neighbour->connect_tries && j < MAX_ENDPOINTS; j++)
            if (neighbour->connector.attempts[j].fd >= 0)
                polls[count++] = neighbour->connector.attempts[j];
    }
    return count;
}

static void connector(const struct job *job, struct neighbour *neighbour)
{
    struct hello hello = job_hello(job, neighbour->rank, SERVICE_WATCH);
    connector_start(&job->ranks[neighbour->rank].listen_address, &hello, &neighbour->connector);
    neighbour->connector.is_prompt = true;
    neighbour->connect_tries++;
}

static bool is_on(const struct ring *ring, enum ring_side side, const struct neighbour *neighbour)
{
    return neighbour->rank == job_rank_beside(ring->job, ring->job->rank, side);
}

/* The rank has ended, and all that it sent has been read. */
static void note_end(struct ring *ring, const struct neighbour *neighbour)
{
    for (enum ring_side side = 0; side < SIDES; side++)
        ring->saw_end[side] |= is_on(ring, side, neighbour);
}

static void note_turn(struct ring *ring)
{
    uint64_t now_ns = clock_monotonic_ns();
    ring->was_suspended |= now_ns - ring->last_turn_ns > ring->shortest_patience_ns / 2;
    ring->last_turn_ns = now_ns;
}

void ring_fill_report(struct ring *ring, struct report *report)
{
    note_turn(ring);
    report->may_have_been_silent = ring->was_suspended || ring->saw_failed_rank_leave;
    for (enum ring_side side = 0; side < SIDES; side++)
        report->saw_end[side] = ring->saw_end[side] && !ring->was_dropped;
}

/* A process that ends with bulletins unread resets its connections. But so does one that ended
 * earlier, behind a cut network, when this rank's bulletins reach it; its own are then lost. */
static bool may_be_end_of_process(const struct ring *ring, const struct neighbour *reset)
{
    const struct rank_info *members = ring->job->ranks;
    int unacknowledged = 0;
    return !ring->was_suspended &&
           (members[reset->rank].listen_address.host ==
                members[ring->job->rank].listen_address.host ||
            (ioctl(reset->fd, SIOCOUTQ, &unacknowledged) == 0 && !unacknowledged));
}

/* `error` is 0 for a connection that the other end has closed. */
static void report_loss(struct ring *ring, uint32_t rank, int error)
{
    struct job *job = ring->job;
    struct rank_name name = job_name(job, rank), own = job_name(job, job->rank);
    if (!error || error == ECONNREFUSED)
        fault_raise(&job->fault, CHORALE_ERR_PEER,
                    "%s died, or ended without destroying its communicator", name.text);
    else if (socket_was_cut(error))
        fault_raise(&job->fault, CHORALE_ERR_PEER,
                    "the host of %s has stopped answering %s: it is down, or the network is cut; "
                    "CHORALE_NETWORK_TIMEOUT sets the limit",
                    name.text, own.text);
    else
        fault_raise(&job->fault, CHORALE_ERR_PEER,
                    "%s lost its connection to %s, and cannot make another: %s", own.text,
                    name.text, socket_describe_error(error).text);
}

/* R4. The connection to the next rank is always made again, and any other if it was the last. */
static void redial(struct ring *ring, struct neighbour *lost)
{
    bool may_be_end = may_be_end_of_process(ring, lost);
    hang_up(lost);
    EACH_NEIGHBOUR (other, ring)
        if (lost != ring->neighbours && other->rank == lost->rank && is_in_use(other))
            return;
    lost->was_reset = true;
    lost->prompt_refusal_ns = may_be_end ? deadline_after(ring->shortest_patience_ns / 2) : 0;
    lost->is_due_a_check = ring->is_checking;
    lost->connect_deadline_ns = NEVER; /* a stopped rank answers when it wakes */
    connector(ring->job, lost);
}

static void lose(struct ring *ring, struct neighbour *neighbour, int error)
{
    /* A send takes the socket's error away. It gives EPIPE if the other end closed first. */
    error = neighbour->error ? neighbour->error : error;
    error = error == EPIPE ? 0 : error;
    if (!neighbour->greeted && !neighbour->was_reset) {
        hang_up(neighbour);
    } else if (error && !socket_was_cut(error)) {
        redial(ring, neighbour);
    } else {
        if (!error)
            note_end(ring, neighbour);
        report_loss(ring, neighbour->rank, error);
        hang_up(neighbour);
    }
}

static bool is_beyond(const struct ring *ring, const struct neighbour *from,
                      const struct neighbour *other)
{
    uint32_t own = ring->job->rank;
    return is_in_use(other) && (from->rank < own) != (other->rank < own);
}

static void take_news(struct ring *ring, struct neighbour *neighbour, enum news news)
{
    switch (news) {
    case CONN_INFO:
        neighbour->greeted = true;
        break;
    case CALL_LOG:
        tell(ring, neighbour, RECEIPT);
        break;
    case RECEIPT:
        neighbour->owes_receipt = false;
        break;
    case CHECK:
        neighbour->awaits_answer = true;
        EACH_NEIGHBOUR (other, ring)
            other->is_due_a_check |= is_beyond(ring, neighbour, other) && !other->owes_answer;
        break;
    case ANSWER:
        neighbour->owes_answer = false;
        break;
    case DROP:
        ring->was_dropped = true;
        fault_raise(&ring->job->fault, CHORALE_ERR_PEER, "%s is going on without %s",
                    job_name(ring->job, neighbour->rank).text,
                    job_name(ring->job, ring->job->rank).text);
        break;
    default:
        note_end(ring, neighbour);
        EACH_NEIGHBOUR (other, ring)
            if (other->rank == neighbour->rank)
                hang_up(other);
    }
}

static void hear(struct ring *ring, struct neighbour *neighbour)
{
    struct bulletin bulletin;
    ssize_t peeked = recv(neighbour->fd, &bulletin, 1, MSG_PEEK);
    if (peeked < 0 && socket_would_block())
        return;
    if (peeked <= 0 ||
        !socket_receive(neighbour->fd, &bulletin, sizeof bulletin, deadline_after(BULLETIN_NS))) {
        lose(ring, neighbour, peeked ? errno : 0);
    } else if (bulletin.news == FAILURE) {
        fault_raise(&ring->job->fault, fault_status_for_peers((chorale_status)bulletin.status),
                    "%.*s", MESSAGE_BYTES - 1, bulletin.message);
        neighbour->told = true;
    } else {
        if (bulletin.leaver && bulletin.leaver <= ring->job->size)
            ring->job->leaver = bulletin.leaver;
        ring->saw_failed_rank_leave |= bulletin.news == GOODBYE && bulletin.status != CHORALE_OK;
        call_check_run(&ring->call_check, ring->job, &bulletin.calls, &ring->known);
        take_news(ring, neighbour, bulletin.news);
    }
}

static void send_call_log(struct ring *ring) /* R5 */
{
    struct neighbour *next = &ring->neighbours[0];
    if (next->fd < 0 || next->owes_receipt ||
        memcmp(&ring->sent, &ring->known, sizeof ring->sent) == 0)
        return;
    ring->sent = ring->known;
    next->owes_receipt = true;
    tell(ring, next, CALL_LOG);
}

static void call_check_own_calls(struct ring *ring)
{
    call_check_run(&ring->call_check, ring->job, &ring->known, &ring->known);
}

void ring_set_call_check(struct ring *ring, struct call_check call_check)
{
    call_check_own_calls(ring);
    ring->call_check = call_check;
}

static void spread_news(struct ring *ring)
{
    bool has_failed = fault_status(&ring->job->fault) != CHORALE_OK;
    EACH_NEIGHBOUR (neighbour, ring) {
        if (neighbour->fd < 0)
            continue;
        if (has_failed && !neighbour->told) /* R2 */
            tell(ring, neighbour, FAILURE);
        neighbour->told |= has_failed;
        for (enum ring_side side = 0; side < SIDES; side++) {
            if (ring->drops[side] && is_on(ring, side, neighbour) && !neighbour->told_of_drop) {
                tell(ring, neighbour, DROP);
                neighbour->told_of_drop = true;
            }
        }
    }
}

void ring_drop_neighbour(struct ring *ring, enum ring_side side)
{
    ring->drops[side] = true;
    spread_news(ring);
}

void ring_begin_check(struct ring *ring)
{
    call_check_own_calls(ring);
    ring->job->leaver = ring->job->rank + 1;
    ring->is_checking = !ring->has_left;
    EACH_NEIGHBOUR (neighbour, ring)
        neighbour->is_due_a_check = is_in_use(neighbour);
}

static bool is_being_checked(const struct neighbour *neighbour)
{
    return neighbour->is_due_a_check || neighbour->owes_answer;
}

static void serve_checks(struct ring *ring) /* R6 */
{
    const struct neighbour *next = &ring->neighbours[0];
    bool is_over = is_in_use(next) || next->rank == ring->job->rank;
    EACH_NEIGHBOUR (neighbour, ring) {
        if (neighbour->is_due_a_check && neighbour->fd >= 0 && !neighbour->owes_answer) {
            tell(ring, neighbour, CHECK);
            neighbour->is_due_a_check = false;
            neighbour->owes_answer = true;
        }
        bool may_answer = neighbour->awaits_answer;
        EACH_NEIGHBOUR (other, ring)
            may_answer &= !(is_beyond(ring, neighbour, other) && is_being_checked(other));
        if (may_answer) {
            tell(ring, neighbour, ANSWER);
            neighbour->awaits_answer = false;
        }
        is_over &= !is_being_checked(neighbour);
    }
    if (is_over)
        ring->is_checking = false;
}

/* Unless the dial follows a reset, a rank that cannot be reached is taken to have left. */
static void advance_connect(struct ring *ring, struct neighbour *neighbour)
{
    enum connect_state state;
    while ((state = connector_advance(&neighbour->connector, &neighbour->fd)) == CONNECT_FAILED &&
           connect_is_worth_retrying(neighbour->connector.error, neighbour->connect_tries))
        connector(ring->job, neighbour);
    if (state == CONNECT_DONE) {
        neighbour->connect_tries = 0;
        ring->sent = (struct known_calls){0};
    } else if (state == CONNECT_FAILED || clock_ns() >= neighbour->connect_deadline_ns) {
        if (neighbour->connector.error == ECONNREFUSED && !ring->was_suspended &&
            clock_ns() < neighbour->prompt_refusal_ns)
            note_end(ring, neighbour);
        if (neighbour->was_reset)
            report_loss(ring, neighbour->rank, neighbour->connector.error);
        hang_up(neighbour);
    }
}

static void repair_ring(struct ring *ring) /* R3 */
{
    const struct job *job = ring->job;
    struct neighbour *next = &ring->neighbours[0];
    while (!is_in_use(next) && next->rank != job->rank &&
           (next->rank = (next->rank + 1) % job->size) != job->rank) {
        next->is_due_a_check = ring->is_checking;
        next->connect_deadline_ns = deadline_after(REPAIR_NS);
        connector(job, next);
        advance_connect(ring, next);
    }
}

void ring_serve(struct ring *ring, bool is_tick)
{
    note_turn(ring);
    bool may_repair =
        (is_tick || ring->is_checking || ring->neighbours[0].connect_tries) && !ring->has_left;
    EACH_NEIGHBOUR (neighbour, ring)
        if (neighbour->fd >= 0)
            hear(ring, neighbour);
    EACH_NEIGHBOUR (neighbour, ring)
        if (neighbour->connect_tries)
            advance_connect(ring, neighbour);
    if (may_repair)
        repair_ring(ring);
    if (is_tick) {
        call_check_own_calls(ring);
        send_call_log(ring);
    }
    spread_news(ring);
    serve_checks(ring);
}

void ring_leave(struct ring *ring)
{
    spread_news(ring);
    ring->has_left = true;
    ring->job->leaver = ring->job->rank + 1;
    EACH_NEIGHBOUR (neighbour, ring)
        if (neighbour->fd >= 0)
            tell(ring, neighbour, GOODBYE);
    uint64_t deadline_ns = deadline_after(PARTING_NS);
    EACH_NEIGHBOUR (neighbour, ring) {
        struct bulletin bulletin = {.news = CONN_INFO};
        while (neighbour->fd >= 0 && bulletin.news != GOODBYE &&
               socket_receive(neighbour->fd, &bulletin, sizeof bulletin, deadline_ns))
            ;
        hang_up(neighbour);
    }
}
