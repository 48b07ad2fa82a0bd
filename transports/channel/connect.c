#include "transports/channel/connect.h"

#include <inttypes.h>
#include <unistd.h>

#include "bootstrap/control/message.h"
#include "lib/log.h"
#include "transports/channel/exposure.h"
#include "transports/channel/relay.h"
#include "transports/shm/shm.h"

_Static_assert(MAX_SEGMENTS < MOST_LETTER_FDS, "a letter holds a deed and an inbox");

#define MAIL_TAG_CLOSING (MAIL_TAG_CHANNELS << 8) /* above those of the offers */

/* The inbox's descriptor comes after the deed's. A refusal has only the place. */
struct offer {
    uint64_t place, index;
    uint64_t address, bytes, flags;
    struct deed deed;
};

static const struct transport *transport_to(const struct links *links, const struct tie *tie)
{
    return links->peers[tie->peer].transport;
}

static struct exposure_table *table_in(const struct region *box)
{
    return (struct exposure_table *)(box->address + tie_needs().box_bytes);
}

static chorale_status create_inbox(struct tie *tie, int *fd)
{
    size_t bytes = round_up(tie_needs().box_bytes + sizeof *tie->own_table, (size_t)getpagesize());
    chorale_status status = shm_ops.create(tie->device, bytes, &tie->inbox, fd);
    if (status == CHORALE_OK)
        tie->own_table = table_in(&tie->inbox);
    return status;
}

chorale_status opening_prepare(const struct links *links, struct tie *tie, struct network **network,
                               int *inbox_fd)
{
    const struct transport *transport = transport_to(links, tie);
    struct link_needs needs = tie_needs();
    if (transport->mapped)
        return create_inbox(tie, inbox_fd);
    if (*network)
        return CHORALE_OK;
    chorale_status status =
        network_open(transport, links->job, links->device, links->carriage, &needs, network);
    if (status == CHORALE_OK) {
        network_pass_trial(*network);
    } else {
        network_close(*network);
        *network = NULL;
    }
    return status;
}

static void log_obstacle(const struct tie *tie, const char *whose)
{
    log_line(LOG_INFO, "%s: a channel to rank %u may be relayed, because of %s memory: %s",
             tie->job->fault.label, tie->peer, whose, chorale_last_error());
}

chorale_status opening_offer(const struct links *links, const chorale_channel *channel,
                             int inbox_fd)
{
    const struct tie *tie = channel->tie;
    const chorale_channel_handle *own = &channel->handle;
    const struct share_ops *share = transport_to(links, tie)->share;
    struct offer offer = {
        channel->place,
        own->index,
        (uintptr_t)own->memory,
        own->bytes,
        channel->flags,
        .deed = {.base = (uintptr_t)own->memory, .process = host_process_token()}};
    int fds[MOST_LETTER_FDS];
    if (share && own->bytes &&
        share->export(tie->device, own->memory, own->bytes, &offer.deed, fds) != CHORALE_OK)
        log_obstacle(tie, "this rank's");
    fds[offer.deed.fd_count] = inbox_fd;
    struct envelope envelope = {MAIL_TAG_CHANNELS + channel->number, sizeof offer,
                                offer.deed.fd_count + (inbox_fd >= 0)};
    chorale_status status = mail_send(tie->job->mail, tie->peer, envelope, &offer, fds);
    fds_close(fds, offer.deed.fd_count);
    return status;
}

static void mail_number(const struct tie *tie, uint64_t tag, uint64_t number)
{
    mail_send(tie->job->mail, tie->peer, (struct envelope){tag, sizeof number, 0}, &number, NULL);
}

static bool read_number(const struct letter *letter, uint64_t *number)
{
    bool is_number = letter->envelope.bytes == sizeof *number;
    if (is_number)
        *number = *(const uint64_t *)letter->data;
    return is_number;
}

void opening_refuse(const struct tie *tie, uint64_t place)
{
    mail_number(tie, MAIL_TAG_CHANNELS + tie->opened, place);
}

void opening_mail_closing(const chorale_channel *channel)
{
    const struct tie *tie = channel->tie;
    if (tie && !tie->own_table && channel->is_open && !channel->has_closing_letter &&
        fault_status(&tie->job->fault) == CHORALE_OK)
        mail_number(tie, MAIL_TAG_CLOSING, channel->number);
}

void opening_take_closings(const struct tie *tie)
{
    if (!tie->is_linked || tie->own_table)
        return;
    for (struct letter *letter;
         (letter = mail_take(tie->job->mail, tie->peer, MAIL_TAG_CLOSING));) {
        uint64_t number;
        chorale_channel *channel = read_number(letter, &number) ? tie_find(tie, number) : NULL;
        if (channel)
            channel->has_closing_letter = true;
        letter_free(letter);
    }
}

static chorale_status fail_for_refusal(const struct tie *tie, uint32_t refuser, uint64_t place)
{
    const struct job *job = tie->job;
    return fail(CHORALE_ERR_MISMATCH,
                "%s had its chorale_channel_open refused, but %s has opened the other end, which "
                "is channel %" PRIu64 " between them",
                job_name(job, refuser).text,
                job_name(job, refuser == tie->peer ? job->rank : tie->peer).text, place);
}

static chorale_status link_near(struct tie *tie, int inbox_fd)
{
    size_t bytes = tie->inbox.bytes;
    chorale_status status = shm_ops.map(tie->device, inbox_fd, bytes, 0, bytes, &tie->outbox);
    if (status != CHORALE_OK)
        return status;
    tie->peer_table = table_in(&tie->outbox);
    tie_link(tie, &(struct chorale_link){tie->inbox.address, tie->outbox.address, tie->peer, false,
                                         NULL});
    return CHORALE_OK;
}

static chorale_status link_far(struct tie *tie, struct network *network)
{
    struct chorale_link link;
    chorale_status status = network_link(network, tie->peer, &link);
    tie->outlet = network_poster(network);
    if (status == CHORALE_OK)
        tie_link(tie, &link);
    return status;
}

/* Memory that cannot be mapped is no failure. */
static chorale_status try_mapping(const struct share_ops *share, const struct offer *offer,
                                  const int *fds, chorale_channel *channel)
{
    const struct tie *tie = channel->tie;
    struct region mapping = {0};
    channel->is_mapped =
        !offer->bytes || share->map(tie->device, &offer->deed, fds, &mapping) == CHORALE_OK;
    if (!channel->is_mapped)
        log_obstacle(tie, "its");
    if (!channel->is_mapped || !offer->bytes)
        return CHORALE_OK;
    channel->mapping = mapping;
    channel->deed_kind = offer->deed.kind;
    if (mapping.bytes &&
        !range_holds(offer->deed.base, mapping.bytes, offer->address, offer->bytes))
        return fail(CHORALE_ERR_PEER, "rank %u offered a range outside its memory", tie->peer);
    channel->peer_memory = mapping.address + (offer->address - offer->deed.base);
    return CHORALE_OK;
}

static chorale_status take_offer(const struct transport *transport, struct network *network,
                                 const struct letter *letter, chorale_channel *channel) /* O2 */
{
    struct tie *tie = channel->tie;
    const struct offer *offer = (const struct offer *)letter->data;
    bool has_inbox = transport->mapped && !tie->is_linked;
    if (letter->envelope.bytes != sizeof *offer || offer->index >= CHORALE_MAX_CHANNELS ||
        offer->deed.fd_count > MAX_SEGMENTS ||
        letter->envelope.fd_count != offer->deed.fd_count + has_inbox)
        return fail(CHORALE_ERR_PEER, "rank %u sent a broken offer of a channel", tie->peer);
    if (offer->place != channel->place)
        return fail_for_refusal(tie, offer->place > channel->place ? tie->peer : tie->job->rank,
                                min_u64(offer->place, channel->place));
    chorale_status status = has_inbox        ? link_near(tie, letter->fds[offer->deed.fd_count])
                            : tie->is_linked ? CHORALE_OK
                                             : link_far(tie, network);
    if (status == CHORALE_OK && transport->share)
        status = try_mapping(transport->share, offer, letter->fds, channel);
    channel->handle.peer_bytes = offer->bytes;
    channel->peer_index = (uint32_t)offer->index;
    channel->peer_is_in_process = offer->deed.process == host_process_token();
    channel->peer_flags = (unsigned)offer->flags;
    channel->has_offer = status == CHORALE_OK;
    return status;
}

static chorale_status take_letter(const struct transport *transport, struct network *network,
                                  const struct letter *letter, chorale_channel *channel)
{
    uint64_t refused;
    if (!read_number(letter, &refused))
        return take_offer(transport, network, letter, channel);
    if (refused < channel->place)
        return CHORALE_OK;
    return fail_for_refusal(channel->tie, channel->tie->peer, channel->place);
}

static void settle(const struct links *links, chorale_channel *channel)
{
    chorale_channel_handle *handle = &channel->handle;
    if (!channel->is_mapped || !channel->peer_has_mapped)
        handle->path = CHORALE_PATH_RELAYED;
    else if (links->bells || (device_is_gpu(links->device) &&
                              (channel->flags | channel->peer_flags) & CHORALE_CHANNEL_COPY_ENGINE))
        handle->path = CHORALE_PATH_COPY_ENGINE;
    else
        handle->peer_memory = channel->peer_memory;
    channel->is_open = true;
}

bool opening_advance(const struct links *links, struct network *network, chorale_channel *channel)
{
    const struct tie *tie = channel->tie;
    if (!tie) {
        channel->is_mapped = channel->peer_has_mapped = true;
        channel->peer_memory = channel->handle.memory;
        channel->handle.peer_bytes = channel->handle.bytes;
        settle(links, channel);
        return true;
    }
    const struct transport *transport = transport_to(links, tie);
    if (!channel->has_offer) {
        struct letter *letter =
            tie->is_linked || !channel->number
                ? mail_take(tie->job->mail, tie->peer, MAIL_TAG_CHANNELS + channel->number)
                : NULL;
        chorale_status status =
            letter ? take_letter(transport, network, letter, channel) : CHORALE_OK;
        if (status != CHORALE_OK)
            job_fail(tie->job, status);
        bool has_stepped = letter && status == CHORALE_OK;
        letter_free(letter);
        return has_stepped;
    }
    if (transport->share && !channel->has_answered) /* O3 */
        return channel->has_answered = tie_answer(channel);
    if (!transport->share || channel->has_answer)
        settle(links, channel);
    return channel->is_open;
}

void opening_undo(const struct links *links, chorale_channel *channel)
{
    if (channel->mapping.address)
        transport_to(links, channel->tie)
            ->share->unmap(links->device, channel->deed_kind, &channel->mapping);
}

void opening_undo_tie(struct tie *tie)
{
    shm_ops.release(tie->device, &tie->inbox);
    shm_ops.release(tie->device, &tie->outbox);
}
