#include "transports/channel/relay.h"

#include <stdlib.h>
#include <unistd.h>

static const struct chorale_lane_set lanes = {0, CHORALE_LINE_BYTES + TIE_PIECE_BYTES, TIE_DEPTH};

struct link_needs tie_needs(void)
{
    return (struct link_needs){
        .box_bytes = round_up(chorale_lane_bytes(&lanes), (size_t)sysconf(_SC_PAGESIZE)),
        .slots = TIE_DEPTH,
        .least_depth = 1, /* so that no credit waits for company: a flush needs each */
        .is_for_channels = true};
}

void tie_link(struct tie *tie, const struct chorale_link *link)
{
    tie->in = chorale_lane_open(link, &lanes, 0, false);
    tie->out = chorale_lane_open(link, &lanes, 0, true);
    tie->is_linked = true;
}

static bool succeeds(const struct tie *tie, chorale_status status)
{
    if (status != CHORALE_OK)
        job_fail(tie->job, status);
    return status == CHORALE_OK;
}

static void pass_piece(const struct tie *tie, struct chorale_lane *lane, uint64_t bytes)
{
    struct chorale_notice notice = chorale_lane_advance(lane, (uint32_t)bytes);
    chorale_semaphore_fence(); /* S2 or R2 */
    chorale_notice_send(&tie->outlet, notice);
}

/* With the message's bytes from `source`, unless that is NULL. */
static bool send_message(struct tie *tie, struct message message, const char *source)
{
    if (!chorale_lane_ready(&tie->out)) { /* S1 */
        tie->has_task_waiting |= message.kind != MESSAGE_REPLY;
        return false;
    }
    tie->has_just_replied = message.kind == MESSAGE_REPLY;
    char *slot = chorale_lane_slot(&tie->out);
    *(struct message *)slot = message;
    if (source && !succeeds(tie, tie->device->ops->copy(tie->device, source, message.bytes,
                                                        slot + CHORALE_LINE_BYTES)))
        return false;
    pass_piece(tie, &tie->out, source ? CHORALE_LINE_BYTES + message.bytes : sizeof message);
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

chorale_channel *tie_find(const struct tie *tie, uint64_t number)
{
    chorale_channel *channel = tie->channels;
    while (channel && channel->number != number)
        channel = channel->next;
    return channel;
}

static chorale_status find_channel(const struct tie *tie, uint64_t number, chorale_channel **found)
{
    if ((*found = tie_find(tie, number)))
        return CHORALE_OK;
    return fail(CHORALE_ERR_PEER, "%s has used a channel that this rank has closed",
                job_name(tie->job, tie->peer).text);
}

static chorale_status refuse_message(const struct tie *tie)
{
    return fail(CHORALE_ERR_PEER, "%s sent a broken message on a channel",
                job_name(tie->job, tie->peer).text);
}

static chorale_status take_reply(struct tie *tie, uint64_t bytes, const char *data)
{
    struct task *get = tie->gets.first;
    if (!get || bytes > min_u64(get->bytes, TIE_PIECE_BYTES))
        return refuse_message(tie);
    tie->replies_taken++;
    chorale_status status = tie->device->ops->copy(tie->device, data, bytes, get->buffer);
    if (status == CHORALE_OK && use_up(get, bytes)) {
        get->channel->gets_awaited--;
        free(tasks_pop(&tie->gets));
    }
    return status;
}

static chorale_status take_message(struct tie *tie, struct message message, const char *data)
{
    if (message.kind == MESSAGE_REPLY)
        return take_reply(tie, message.bytes, data);
    chorale_channel *channel;
    chorale_status status = find_channel(tie, message.channel, &channel);
    if (status != CHORALE_OK)
        return status;
    if (message.kind == MESSAGE_ANSWER) {
        channel->has_answer = true;
        channel->peer_has_mapped = message.value;
        return CHORALE_OK;
    }
    struct task task = {message.kind == MESSAGE_SIGNAL ? CHORALE_ORDER_SIGNAL : CHORALE_ORDER_PUT,
                        .offset = message.offset, .bytes = message.bytes, .value = message.channel};
    if (task_check(&task, channel->handle.bytes, tie->job->rank) != CHORALE_OK)
        return refuse_message(tie);
    char *place = channel->handle.memory + message.offset;
    if (message.kind == MESSAGE_PUT)
        channel->activity++;
    if (message.kind == MESSAGE_PUT && message.bytes <= TIE_PIECE_BYTES) /* C1 */
        return tie->device->ops->copy(tie->device, data, message.bytes, place);
    if (message.kind == MESSAGE_GET) /* C2 */
        return tasks_add(&tie->replies, task);
    if (message.kind == MESSAGE_SIGNAL) /* C3 */
        return device_store_semaphore(tie->device, place, message.value);
    return refuse_message(tie);
}

static bool receive_message(struct tie *tie)
{
    if (!chorale_lane_ready(&tie->in)) /* R1 */
        return false;
    const char *slot = chorale_lane_slot(&tie->in);
    if (!succeeds(tie, take_message(tie, *(const struct message *)slot, slot + CHORALE_LINE_BYTES)))
        return false;
    pass_piece(tie, &tie->in, 0);
    return true;
}

static bool send_reply(struct tie *tie)
{
    struct task *reply = tie->replies.first;
    chorale_channel *channel;
    if (!reply || !succeeds(tie, find_channel(tie, reply->value, &channel)))
        return false;
    struct message message = {MESSAGE_REPLY, .bytes = min_u64(reply->bytes, TIE_PIECE_BYTES)};
    if (!send_message(tie, message, channel->handle.memory + reply->offset))
        return false;
    channel->activity++;
    if (use_up(reply, message.bytes))
        free(tasks_pop(&tie->replies));
    return true;
}

bool tie_serve(struct tie *tie)
{
    uint32_t received = 0, sent = 0;
    while (tie->is_linked && received < TIE_DEPTH && receive_message(tie))
        received++;
    while (sent < TIE_DEPTH && !(tie->has_just_replied && tie->has_task_waiting) && send_reply(tie))
        sent++;
    tie->has_task_waiting = false;
    return received || sent;
}

bool tie_answer(const chorale_channel *channel)
{
    struct message answer = {MESSAGE_ANSWER, channel->number, .value = channel->is_mapped};
    return send_message(channel->tie, answer, NULL);
}

bool tie_carry(chorale_channel *channel)
{
    struct tie *tie = channel->tie;
    struct task *task = channel->tasks.first;
    bool puts = task->kind == CHORALE_ORDER_PUT, gets = task->kind == CHORALE_ORDER_GET;
    struct message message = {puts   ? MESSAGE_PUT
                              : gets ? MESSAGE_GET
                                     : MESSAGE_SIGNAL,
                              channel->number, task->offset,
                              puts ? min_u64(task->bytes, TIE_PIECE_BYTES) : task->bytes,
                              task->value};
    if ((!puts && !gets && channel->gets_awaited) /* C3 */ ||
        !send_message(tie, message, puts ? task->buffer : NULL))
        return false;
    channel->last_piece = tie->out.piece;
    if (puts)
        channel->activity++;
    if (gets) {
        channel->gets_awaited++;
        tasks_push(&tie->gets, tasks_pop(&channel->tasks));
    } else if (use_up(task, message.bytes)) {
        free(tasks_pop(&channel->tasks));
    }
    return true;
}

bool tie_has_delivered(const chorale_channel *channel)
{
    return !channel->gets_awaited &&
           chorale_semaphore_read(&channel->tie->out.near->slot_free) >= channel->last_piece;
}
