#include "transports/channel/relay.h"

#include <stdlib.h>
#include <unistd.h>

static const struct chorale_lane_set lanes = {0, CHORALE_LINE_BYTES + RELAY_PIECE_BYTES,
                                              RELAY_DEPTH};

struct link_needs relay_needs(void)
{
    return (struct link_needs){
        .box_bytes = round_up(chorale_lane_bytes(&lanes), (size_t)sysconf(_SC_PAGESIZE)),
        .slots = RELAY_DEPTH,
        .least_depth = 1, /* so that no credit waits for company: a flush needs each */
        .is_for_channels = true};
}

void relay_link(struct relay *relay, const struct chorale_link *link)
{
    relay->in = chorale_lane_open(link, &lanes, 0, false);
    relay->out = chorale_lane_open(link, &lanes, 0, true);
    relay->is_linked = true;
}

static bool succeeds(const struct relay *relay, chorale_status status)
{
    if (status != CHORALE_OK)
        job_fail(relay->job, status);
    return status == CHORALE_OK;
}

static void pass_piece(const struct relay *relay, struct chorale_lane *lane, uint64_t bytes)
{
    struct chorale_notice notice = chorale_lane_advance(lane, (uint32_t)bytes);
    chorale_semaphore_fence(); /* S2 or R2 */
    chorale_notice_send(&relay->sink, notice);
}

/* With the message's bytes from `source`, unless that is NULL. */
static bool send_message(struct relay *relay, struct relay_header message, const char *source)
{
    if (!chorale_lane_ready(&relay->out)) { /* S1 */
        relay->has_task_waiting |= message.kind != MESSAGE_REPLY;
        return false;
    }
    relay->has_just_replied = message.kind == MESSAGE_REPLY;
    char *slot = chorale_lane_slot(&relay->out);
    *(struct relay_header *)slot = message;
    if (source && !succeeds(relay, relay->device->ops->copy(relay->device, source, message.bytes,
                                                            slot + CHORALE_LINE_BYTES)))
        return false;
    pass_piece(relay, &relay->out, source ? CHORALE_LINE_BYTES + message.bytes : sizeof message);
    return true;
}

/* Returns whether the task is over. */
static bool use_up(struct task *task, uint64_t bytes)
{
    if (task->buffer)
        task->buffer += bytes;
    task->offset += bytes;
    return !(task->bytes -= bytes);
}

chorale_channel *relay_find(const struct relay *relay, uint64_t number)
{
    chorale_channel *channel = relay->channels;
    while (channel && channel->number != number)
        channel = channel->next;
    return channel;
}

static chorale_status find_channel(const struct relay *relay, uint64_t number,
                                   chorale_channel **found)
{
    if ((*found = relay_find(relay, number)))
        return CHORALE_OK;
    return fail(CHORALE_ERR_PEER, "%s has used a channel that this rank has closed",
                job_name(relay->job, relay->peer).text);
}

static chorale_status refuse_message(const struct relay *relay)
{
    return fail(CHORALE_ERR_PEER, "%s sent a broken message on a channel",
                job_name(relay->job, relay->peer).text);
}

static chorale_status take_reply(struct relay *relay, uint64_t bytes, const char *data)
{
    struct task *get = relay->gets.first;
    if (!get || bytes > min_u64(get->bytes, RELAY_PIECE_BYTES))
        return refuse_message(relay);
    relay->replies_taken++;
    chorale_status status = relay->device->ops->copy(relay->device, data, bytes, get->buffer);
    if (status == CHORALE_OK && use_up(get, bytes)) {
        get->channel->gets_awaited--;
        free(tasks_pop(&relay->gets));
    }
    return status;
}

static chorale_status take_message(struct relay *relay, struct relay_header message,
                                   const char *data)
{
    if (message.kind == MESSAGE_REPLY)
        return take_reply(relay, message.bytes, data);
    chorale_channel *channel;
    chorale_status status = find_channel(relay, message.channel, &channel);
    if (status != CHORALE_OK)
        return status;
    if (message.kind == MESSAGE_ANSWER) {
        channel->has_answer = true;
        channel->peer_has_mapped = message.value;
        return CHORALE_OK;
    }
    struct task task = {message.kind == MESSAGE_SIGNAL ? CHORALE_COMMAND_SIGNAL
                                                       : CHORALE_COMMAND_PUT,
                        .offset = message.offset, .bytes = message.bytes, .value = message.channel};
    if (task_check(&task, channel->handle.bytes, relay->job->rank) != CHORALE_OK)
        return refuse_message(relay);
    char *place = channel->handle.memory + message.offset;
    if (message.kind == MESSAGE_PUT)
        channel->activity++;
    if (message.kind == MESSAGE_PUT && message.bytes <= RELAY_PIECE_BYTES) /* C1 */
        return relay->device->ops->copy(relay->device, data, message.bytes, place);
    if (message.kind == MESSAGE_GET) /* C2 */
        return tasks_add(&relay->replies, task);
    if (message.kind == MESSAGE_SIGNAL) /* C3 */
        return device_store_semaphore(relay->device, place, message.value);
    return refuse_message(relay);
}

static bool receive_message(struct relay *relay)
{
    if (!chorale_lane_ready(&relay->in)) /* R1 */
        return false;
    const char *slot = chorale_lane_slot(&relay->in);
    if (!succeeds(relay, take_message(relay, *(const struct relay_header *)slot,
                                      slot + CHORALE_LINE_BYTES)))
        return false;
    pass_piece(relay, &relay->in, 0);
    return true;
}

static bool send_reply(struct relay *relay)
{
    struct task *reply = relay->replies.first;
    chorale_channel *channel;
    if (!reply || !succeeds(relay, find_channel(relay, reply->value, &channel)))
        return false;
    struct relay_header message = {MESSAGE_REPLY,
                                   .bytes = min_u64(reply->bytes, RELAY_PIECE_BYTES)};
    if (!send_message(relay, message, channel->handle.memory + reply->offset))
        return false;
    channel->activity++;
    if (use_up(reply, message.bytes))
        free(tasks_pop(&relay->replies));
    return true;
}

bool relay_serve(struct relay *relay)
{
    uint32_t received = 0, sent = 0;
    while (relay->is_linked && received < RELAY_DEPTH && receive_message(relay))
        received++;
    while (sent < RELAY_DEPTH && !(relay->has_just_replied && relay->has_task_waiting) &&
           send_reply(relay))
        sent++;
    relay->has_task_waiting = false;
    return received || sent;
}

bool relay_answer(const chorale_channel *channel)
{
    struct relay_header answer = {MESSAGE_ANSWER, channel->number, .value = channel->is_mapped};
    return send_message(channel->relay, answer, NULL);
}

bool relay_carry(chorale_channel *channel)
{
    struct relay *relay = channel->relay;
    struct task *task = channel->tasks.first;
    bool puts = task->kind == CHORALE_COMMAND_PUT, gets = task->kind == CHORALE_COMMAND_GET;
    struct relay_header message = {puts   ? MESSAGE_PUT
                                   : gets ? MESSAGE_GET
                                          : MESSAGE_SIGNAL,
                                   channel->number, task->offset,
                                   puts ? min_u64(task->bytes, RELAY_PIECE_BYTES) : task->bytes,
                                   task->value};
    if ((!puts && !gets && channel->gets_awaited) /* C3 */ ||
        !send_message(relay, message, puts ? task->buffer : NULL))
        return false;
    channel->last_piece = relay->out.piece;
    if (puts)
        channel->activity++;
    if (gets) {
        channel->gets_awaited++;
        tasks_push(&relay->gets, tasks_pop(&channel->tasks));
    } else if (use_up(task, message.bytes)) {
        free(tasks_pop(&channel->tasks));
    }
    return true;
}

bool relay_has_delivered(const chorale_channel *channel)
{
    return !channel->gets_awaited &&
           chorale_semaphore_read(&channel->relay->out.near->slot_free) >= channel->last_piece;
}
