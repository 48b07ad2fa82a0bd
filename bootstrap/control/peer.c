#include "bootstrap/control/peer.h"

#include <errno.h>
#include <stdlib.h>

#include "bootstrap/control/receiver.h"
#include "bootstrap/control/sender.h"
#include "lib/fd.h"

/* A connection that nobody watches is closed after this long, or at once if many are open. */
#define MAX_IDLE_NS (2 * SECOND)
#define MANY_SENDERS 32

/* A process that ends refuses connections a moment before its last messages have been read. */
#define MAX_DRAIN_NS SECOND

/* So that one peer cannot keep the thread from the others. */
#define FRAMES_PER_TURN 64

LIST_HEAD(watch_list, watch);

struct peer {
    struct peer_table *table;
    uint64_t key;
    struct sender sender;
    struct receiver receiver;
    struct watch_list watches;
    uint64_t last_used_ns;
    uint64_t refused_ns; /* 0 unless a refusal waits for the receiver to drain */

    bool has_discarded; /* a received message, for lack of memory */
    bool may_return;    /* after a reset or a cut, with its state as it was */
    LIST_ENTRY(peer) link;
};

static uint64_t key_of(uint64_t process, bool is_unix)
{
    return 2 * process + is_unix;
}

void watch_stop(struct watch *watch)
{
    if (watch->peer)
        LIST_REMOVE(watch, link);
    watch->peer = NULL;
}

/* Ends the watches on one rank, or on all if `destination` is 0. A callback may start and stop
 * other watches, so those that end are set aside first. */
static void end_watches(struct peer *peer, uint64_t destination, struct peer_loss loss)
{
    struct watch_list ended = LIST_HEAD_INITIALIZER(ended);
    for (struct watch *watch = LIST_FIRST(&peer->watches), *next; watch; watch = next) {
        next = LIST_NEXT(watch, link);
        if (!destination || watch->route.header.destination == destination) {
            LIST_REMOVE(watch, link);
            LIST_INSERT_HEAD(&ended, watch, link);
        }
    }
    for (struct watch *watch; (watch = LIST_FIRST(&ended));) {
        watch_stop(watch);
        watch->on_loss(watch, &loss);
    }
}

/* A rank that has left can miss only a message that asks to bounce. */
static bool needs_report(const struct message_header *header, bool has_left)
{
    return header->flags & MESSAGE_MUST_ARRIVE && (!has_left || header->flags & MESSAGE_BOUNCES);
}

/* A message that was written to a process which then ended has most likely been read. */
static void lose(struct peer *peer, struct peer_loss loss)
{
    bool has_ended = !loss.error || loss.error == ECONNREFUSED;
    peer->refused_ns = 0;
    peer->may_return = loss.error && (peer->may_return || !has_ended);
    struct message_list dropped = STAILQ_HEAD_INITIALIZER(dropped);
    sender_give_up(&peer->sender, &dropped);
    end_watches(peer, 0, loss); /* first, as they say more about the cause */
    const struct message *message;
    STAILQ_FOREACH (message, &dropped, link)
        if (needs_report(&message->header, has_ended) && !(message->was_written && has_ended))
            peer->table->report_undelivered(&message->header,
                                            has_ended ? ECONNREFUSED : loss.error);
    message_list_free(&dropped);
}

static void lose_if_refused(struct peer *peer)
{
    if (peer->refused_ns && (peer->receiver.fd < 0 || clock_ns() - peer->refused_ns > MAX_DRAIN_NS))
        lose(peer, (struct peer_loss){.error = ECONNREFUSED});
}

static void push(struct peer *peer, const struct route *route, struct message *message)
{
    struct sender *sender = &peer->sender;
    if (!sender_is_open(sender)) {
        sender->address = *route->address;
        sender->address.endpoint_count *= !route->is_unix;
        sender->is_prompt |= !route->is_starting;
        peer->table->open_senders++;
    }
    message->secret = *route->secret;
    peer->last_used_ns = clock_ns();
    sender_push(sender, message);
}

/* An empty message, whose job opens the connection. Without memory it waits for a later tick. */
static void probe(struct peer *peer)
{
    const struct watch *watch = LIST_FIRST(&peer->watches);
    struct message *message = watch ? message_alloc(&watch->route.header) : NULL;
    if (!message)
        return;
    message->header.service = SERVICE_OF_FRAMES;
    message->header.flags = MESSAGE_BOUNCES;
    push(peer, &watch->route, message);
}

static void keep_connected(struct peer *peer)
{
    if (peer->refused_ns || sender_is_open(&peer->sender))
        return;
    sender_resume(&peer->sender);
    if (!sender_is_open(&peer->sender))
        probe(peer);
}

static void close_if_unused(struct peer *peer)
{
    if (peer->sender.fd < 0 || !LIST_EMPTY(&peer->watches) ||
        (peer->table->open_senders <= MANY_SENDERS &&
         clock_ns() - peer->last_used_ns < MAX_IDLE_NS))
        return;
    sender_close_if_idle(&peer->sender);
    peer->table->open_senders -= peer->sender.fd < 0 && peer->table->open_senders;
}

static void serve_sender(void *context)
{
    struct peer *peer = context;
    struct message_header bounced;
    for (enum sender_event event; (event = sender_serve(&peer->sender, &bounced)) != SENDER_IDLE;) {
        if (event == SENDER_BOUNCED && needs_report(&bounced, true))
            peer->table->report_undelivered(&bounced, ECONNREFUSED);
        if (event == SENDER_BOUNCED)
            end_watches(peer, bounced.destination,
                        (struct peer_loss){.error = ECONNREFUSED, .has_only_left_job = true});
        else if (event == SENDER_FAILED && peer->sender.error != ECONNREFUSED)
            lose(peer, (struct peer_loss){.error = peer->sender.error});
        else if (event == SENDER_FAILED && !peer->refused_ns)
            peer->refused_ns = clock_ns();
    }
    lose_if_refused(peer);
    keep_connected(peer);
    close_if_unused(peer);
}

/* The sender cannot know that the other direction has broken, until it writes. */
static void note_break(struct peer *peer, int error)
{
    struct watch *watch;
    LIST_FOREACH (watch, &peer->watches, link)
        watch->was_reset = true;
    peer->may_return = true;
    if (socket_was_cut(error))
        lose(peer, (struct peer_loss){.error = error});
    else if (peer->refused_ns)
        lose_if_refused(peer);
    else
        probe(peer);
}

/* Returns false once there is nothing more to read. */
static bool receive(struct peer *peer)
{
    struct receiver *receiver = &peer->receiver;
    const struct message_header *header = &receiver->head.header;
    struct message *message = NULL;
    enum receiver_event event = receiver_next(receiver, &message);
    if (event == RECEIVER_ENDED)
        lose(peer,
             (struct peer_loss){.is_complete = receiver->is_complete && !peer->has_discarded});
    else if (event == RECEIVER_BROKEN)
        note_break(peer, receiver->error);
    if (event != RECEIVER_MESSAGE)
        return false;
    peer->has_discarded |= !message;
    enum delivery delivery =
        peer->table->deliver(header, receiver->head.signature, &receiver->nonce, message);
    if (delivery == DESTINATION_HAS_LEFT && header->flags & MESSAGE_BOUNCES)
        receiver_bounce(receiver);
    if (delivery == FORGED)
        receiver_close(receiver);
    return true;
}

static void serve_receiver(void *context)
{
    struct peer *peer = context;
    for (int frames = 0; frames < FRAMES_PER_TURN && receive(peer); frames++)
        ;
    receiver_acknowledge(&peer->receiver);
    close_if_unused(peer);
}

/* NULL if there is no memory. */
static struct peer *find_or_add(struct peer_table *table, uint64_t process, bool is_unix)
{
    uint64_t key = key_of(process, is_unix);
    struct peer *peer = hash_table_find(&table->by_key, key);
    if (peer)
        return peer;
    peer = malloc(sizeof *peer);
    if (!peer || !hash_table_insert(&table->by_key, key, peer)) {
        free(peer);
        return NULL;
    }
    *peer = (struct peer){.table = table,
                          .key = key,
                          .receiver = {.source = {serve_receiver, peer}, is_unix, .fd = -1}};
    sender_init((struct event_source){serve_sender, peer}, table->process, &peer->sender);
    LIST_INSERT_HEAD(&table->peers, peer, link);
    return peer;
}

static void remove_peer(struct peer *peer)
{
    sender_close(&peer->sender);
    receiver_close(&peer->receiver);
    hash_table_remove(&peer->table->by_key, peer->key);
    LIST_REMOVE(peer, link);
    free(peer);
}

void peer_table_close(struct peer_table *table)
{
    for (struct peer *peer = LIST_FIRST(&table->peers), *next; peer; peer = next) {
        next = LIST_NEXT(peer, link);
        remove_peer(peer);
    }
}

/* A peer that was reset or cut off may come back, and F2 and F5 then need its state. */
static bool can_be_forgotten(const struct peer *peer)
{
    return !sender_is_open(&peer->sender) && STAILQ_EMPTY(&peer->sender.queue) &&
           peer->receiver.fd < 0 && LIST_EMPTY(&peer->watches) && !peer->may_return;
}

void peer_table_serve(struct peer_table *table, bool is_tick)
{
    uint32_t open_senders = 0;
    for (struct peer *peer = LIST_FIRST(&table->peers), *next; peer; peer = next) {
        const struct sender *sender = &peer->sender;
        if (sender->is_connecting || sender->unwritten || sender->fd < 0)
            serve_sender(peer);
        if (is_tick)
            sender_tick(&peer->sender);
        close_if_unused(peer);
        open_senders += sender_is_open(sender);
        next = LIST_NEXT(peer, link);
        if (can_be_forgotten(peer))
            remove_peer(peer);
    }
    table->open_senders = open_senders;
}

chorale_status peer_accept(struct peer_table *table, const struct hello *hello, int fd)
{
    struct peer *peer = find_or_add(table, hello->from, hello->tag);
    if (!peer) {
        fd_close(&fd);
        return fail_memory("a connection");
    }
    while (receive(peer)) /* what came on the earlier connection goes first */
        ;
    receiver_close(&peer->receiver);

    return receiver_open(&peer->receiver, fd, &hello->nonce) ? CHORALE_OK
                                                             : fail_errno("watching a connection");
}

chorale_status peer_send(struct peer_table *table, const struct route *route,
                         struct message *message)
{
    struct peer *peer = find_or_add(table, listen_address_id(route->address), route->is_unix);
    if (!peer) {
        message_free(message);
        return fail_memory("a connection");
    }
    push(peer, route, message);
    return CHORALE_OK;
}

chorale_status peer_watch(struct peer_table *table, struct watch *watch)
{
    const struct route *route = &watch->route;
    watch->peer = find_or_add(table, listen_address_id(route->address), route->is_unix);
    if (!watch->peer)
        return fail_memory("a connection");
    LIST_INSERT_HEAD(&watch->peer->watches, watch, link);
    if (route->is_starting && watch->peer->sender.is_connecting)
        probe(watch->peer); /* so that the job's start waits for the connection */
    keep_connected(watch->peer);
    return CHORALE_OK;
}

static void note_backlog(const struct sender *sender, uint64_t source, uint8_t service,
                         struct backlog *backlog)
{
    const struct message *message, *last = NULL;
    STAILQ_FOREACH (message, &sender->queue, link)
        if (message->header.source == source &&
            (service == ANY_SERVICE || message->header.service == service))
            last = message;
    if (last && sender->progress_ns >= backlog->since_ns && !sender_has_delivered(sender, last))
        *backlog = (struct backlog){last->header.to, sender->queued_bytes, sender->progress_ns};
}

struct backlog peer_find_backlog(const struct peer_table *table, const struct route *route,
                                 uint64_t source, uint8_t service)
{
    struct backlog backlog = {0};
    const struct peer *peer;
    if (!route)
        LIST_FOREACH (peer, &table->peers, link)
            note_backlog(&peer->sender, source, service, &backlog);
    else if ((peer = hash_table_find(&table->by_key,
                                     key_of(listen_address_id(route->address), route->is_unix))))
        note_backlog(&peer->sender, source, service, &backlog);
    return backlog;
}

bool peer_table_is_backed_up(const struct peer_table *table, uint8_t service)
{
    const struct peer *peer;
    LIST_FOREACH (peer, &table->peers, link)
        for (const struct message *message = peer->sender.unwritten;
             message && peer->sender.wants_room; message = STAILQ_NEXT(message, link))
            if (message->header.service == service)
                return true;
    return false;
}
