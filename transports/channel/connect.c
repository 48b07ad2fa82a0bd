#include "transports/channel/connect.h"

#include <inttypes.h>
#include <unistd.h>

#include "bootstrap/control/message.h"
#include "lib/log.h"
#include "transports/channel/exposure.h"
#include "transports/channel/relay.h"
#include "transports/shm/shm.h"

_Static_assert(MAX_SEGMENTS < MAX_MESSAGE_FDS, "a letter holds a deed and an inbox");

#define MESSAGE_TAG_CLOSING (MESSAGE_TAG_CHANNELS << 8) /* above those of the offers */

/* The inbox's descriptor comes after the deed's. A refusal has only the place. */
struct offer {
    uint64_t place, index;
    uint64_t address, bytes, flags;
    struct mem_handle mem_handle;
};

static const struct transport *transport_to(const struct links *links, const struct relay *relay)
{
    return links->peers[relay->peer].transport;
}

static struct exposure_table *table_in(const struct region *box)
{
    return (struct exposure_table *)(box->address + relay_needs().box_bytes);
}

static chorale_status create_inbox(struct relay *relay, int *fd)
{
    size_t bytes =
        round_up(relay_needs().box_bytes + sizeof *relay->own_table, (size_t)getpagesize());
    chorale_status status = shm_ops.create(relay->device, bytes, &relay->inbox, fd);
    if (status == CHORALE_OK)
        relay->own_table = table_in(&relay->inbox);
    return status;
}

chorale_status opening_prepare(const struct links *links, struct relay *relay, struct net **net,
                               int *inbox_fd)
{
    const struct transport *transport = transport_to(links, relay);
    struct link_needs needs = relay_needs();
    if (transport->mapped)
        return create_inbox(relay, inbox_fd);
    if (*net)
        return CHORALE_OK;
    chorale_status status =
        net_open(transport, links->job, links->device, links->carrier_ref, &needs, net);
    if (status == CHORALE_OK) {
        net_pass_self_test(*net);
    } else {
        net_close(*net);
        *net = NULL;
    }
    return status;
}

static void log_obstacle(const struct relay *relay, const char *whose)
{
    log_line(LOG_INFO, "%s: a channel to rank %u may be relayed, because of %s memory: %s",
             relay->job->fault.label, relay->peer, whose, chorale_last_error());
}

chorale_status opening_offer(const struct links *links, const chorale_channel *channel,
                             int inbox_fd)
{
    const struct relay *relay = channel->relay;
    const chorale_channel_handle *own = &channel->handle;
    const struct ipc_ops *share = transport_to(links, relay)->share;
    struct offer offer = {
        channel->place,
        own->index,
        (uintptr_t)own->memory,
        own->bytes,
        channel->flags,
        .mem_handle = {.base = (uintptr_t)own->memory, .process = host_process_token()}};
    int fds[MAX_MESSAGE_FDS];
    if (share && own->bytes &&
        share->export(relay->device, own->memory, own->bytes, &offer.mem_handle, fds) != CHORALE_OK)
        log_obstacle(relay, "this rank's");
    fds[offer.mem_handle.fd_count] = inbox_fd;
    struct message_header header = {MESSAGE_TAG_CHANNELS + channel->number, sizeof offer,
                                    offer.mem_handle.fd_count + (inbox_fd >= 0)};
    chorale_status status = message_send(relay->job->messages, relay->peer, header, &offer, fds);
    fds_close(fds, offer.mem_handle.fd_count);
    return status;
}

static void message_number(const struct relay *relay, uint64_t tag, uint64_t number)
{
    message_send(relay->job->messages, relay->peer, (struct message_header){tag, sizeof number, 0},
                 &number, NULL);
}

static bool read_number(const struct message *message, uint64_t *number)
{
    bool is_number = message->header.bytes == sizeof *number;
    if (is_number)
        *number = *(const uint64_t *)message->data;
    return is_number;
}

void opening_refuse(const struct relay *relay, uint64_t place)
{
    message_number(relay, MESSAGE_TAG_CHANNELS + relay->opened, place);
}

void opening_message_closing(const chorale_channel *channel)
{
    const struct relay *relay = channel->relay;
    if (relay && !relay->own_table && channel->is_open && !channel->has_closing_letter &&
        fault_status(&relay->job->fault) == CHORALE_OK)
        message_number(relay, MESSAGE_TAG_CLOSING, channel->number);
}

void opening_take_closings(const struct relay *relay)
{
    if (!relay->is_linked || relay->own_table)
        return;
    for (struct message *message;
         (message = message_take(relay->job->messages, relay->peer, MESSAGE_TAG_CLOSING));) {
        uint64_t number;
        chorale_channel *channel = read_number(message, &number) ? relay_find(relay, number) : NULL;
        if (channel)
            channel->has_closing_letter = true;
        message_free(message);
    }
}

static chorale_status fail_for_refusal(const struct relay *relay, uint32_t refuser, uint64_t place)
{
    const struct job *job = relay->job;
    return fail(CHORALE_ERR_MISMATCH,
                "%s had its chorale_channel_open refused, but %s has opened the other end, which "
                "is channel %" PRIu64 " between them",
                job_name(job, refuser).text,
                job_name(job, refuser == relay->peer ? job->rank : relay->peer).text, place);
}

static chorale_status link_near(struct relay *relay, int inbox_fd)
{
    size_t bytes = relay->inbox.bytes;
    chorale_status status = shm_ops.map(relay->device, inbox_fd, bytes, 0, bytes, &relay->outbox);
    if (status != CHORALE_OK)
        return status;
    relay->peer_table = table_in(&relay->outbox);
    relay_link(relay, &(struct chorale_link){relay->inbox.address, relay->outbox.address,
                                             relay->peer, false, NULL});
    return CHORALE_OK;
}

static chorale_status link_far(struct relay *relay, struct net *net)
{
    struct chorale_link link;
    chorale_status status = net_link(net, relay->peer, &link);
    relay->sink = net_host_sink(net);
    if (status == CHORALE_OK)
        relay_link(relay, &link);
    return status;
}

/* Memory that cannot be mapped is no failure. */
static chorale_status try_mapping(const struct ipc_ops *share, const struct offer *offer,
                                  const int *fds, chorale_channel *channel)
{
    const struct relay *relay = channel->relay;
    struct region mapping = {0};
    channel->is_mapped =
        !offer->bytes || share->map(relay->device, &offer->mem_handle, fds, &mapping) == CHORALE_OK;
    if (!channel->is_mapped)
        log_obstacle(relay, "its");
    if (!channel->is_mapped || !offer->bytes)
        return CHORALE_OK;
    channel->mapping = mapping;
    channel->mem_handle_kind = offer->mem_handle.kind;
    if (mapping.bytes &&
        !range_holds(offer->mem_handle.base, mapping.bytes, offer->address, offer->bytes))
        return fail(CHORALE_ERR_PEER, "rank %u offered a range outside its memory", relay->peer);
    channel->peer_memory = mapping.address + (offer->address - offer->mem_handle.base);
    return CHORALE_OK;
}

static chorale_status take_offer(const struct transport *transport, struct net *net,
                                 const struct message *message, chorale_channel *channel) /* O2 */
{
    struct relay *relay = channel->relay;
    const struct offer *offer = (const struct offer *)message->data;
    bool has_inbox = transport->mapped && !relay->is_linked;
    if (message->header.bytes != sizeof *offer || offer->index >= CHORALE_MAX_CHANNELS ||
        offer->mem_handle.fd_count > MAX_SEGMENTS ||
        message->header.fd_count != offer->mem_handle.fd_count + has_inbox)
        return fail(CHORALE_ERR_PEER, "rank %u sent a broken offer of a channel", relay->peer);
    if (offer->place != channel->place)
        return fail_for_refusal(relay,
                                offer->place > channel->place ? relay->peer : relay->job->rank,
                                min_u64(offer->place, channel->place));
    chorale_status status = has_inbox ? link_near(relay, message->fds[offer->mem_handle.fd_count])
                            : relay->is_linked ? CHORALE_OK
                                               : link_far(relay, net);
    if (status == CHORALE_OK && transport->share)
        status = try_mapping(transport->share, offer, message->fds, channel);
    channel->handle.peer_bytes = offer->bytes;
    channel->peer_index = (uint32_t)offer->index;
    channel->peer_is_in_process = offer->mem_handle.process == host_process_token();
    channel->peer_flags = (unsigned)offer->flags;
    channel->has_offer = status == CHORALE_OK;
    return status;
}

static chorale_status take_letter(const struct transport *transport, struct net *net,
                                  const struct message *message, chorale_channel *channel)
{
    uint64_t refused;
    if (!read_number(message, &refused))
        return take_offer(transport, net, message, channel);
    if (refused < channel->place)
        return CHORALE_OK;
    return fail_for_refusal(channel->relay, channel->relay->peer, channel->place);
}

static void settle(const struct links *links, chorale_channel *channel)
{
    chorale_channel_handle *handle = &channel->handle;
    if (!channel->is_mapped || !channel->peer_has_mapped)
        handle->path = CHORALE_PATH_RELAYED;
    else if (links->flag_links ||
             (device_is_gpu(links->device) &&
              (channel->flags | channel->peer_flags) & CHORALE_CHANNEL_COPY_ENGINE))
        handle->path = CHORALE_PATH_COPY_ENGINE;
    else
        handle->peer_memory = channel->peer_memory;
    channel->is_open = true;
}

bool opening_advance(const struct links *links, struct net *net, chorale_channel *channel)
{
    const struct relay *relay = channel->relay;
    if (!relay) {
        channel->is_mapped = channel->peer_has_mapped = true;
        channel->peer_memory = channel->handle.memory;
        channel->handle.peer_bytes = channel->handle.bytes;
        settle(links, channel);
        return true;
    }
    const struct transport *transport = transport_to(links, relay);
    if (!channel->has_offer) {
        struct message *message = relay->is_linked || !channel->number
                                      ? message_take(relay->job->messages, relay->peer,
                                                     MESSAGE_TAG_CHANNELS + channel->number)
                                      : NULL;
        chorale_status status =
            message ? take_letter(transport, net, message, channel) : CHORALE_OK;
        if (status != CHORALE_OK)
            job_fail(relay->job, status);
        bool has_stepped = message && status == CHORALE_OK;
        message_free(message);
        return has_stepped;
    }
    if (transport->share && !channel->has_answered) /* O3 */
        return channel->has_answered = relay_answer(channel);
    if (!transport->share || channel->has_answer)
        settle(links, channel);
    return channel->is_open;
}

void opening_undo(const struct links *links, chorale_channel *channel)
{
    if (channel->mapping.address)
        transport_to(links, channel->relay)
            ->share->unmap(links->device, channel->mem_handle_kind, &channel->mapping);
}

void opening_undo_relay(struct relay *relay)
{
    shm_ops.release(relay->device, &relay->inbox);
    shm_ops.release(relay->device, &relay->outbox);
}
