/* The origin's side of exposure.h. */
#include <errno.h>
#include <string.h>

#include "lib/backoff.h"
#include "transports/channel/exposure.h"
#include "transports/channel/relay.h"

/* The most that a target may have to make private. A running origin copies it in milliseconds. */
#define PIECE_BYTES (32 * MIB)

#define FAILURE_REPORT_NS SECOND

static struct exposure_table *table_of(const chorale_channel *channel)
{
    return channel->relay ? channel->relay->peer_table : NULL;
}

static struct exposed_end *end_of(const chorale_channel *channel)
{
    return &table_of(channel)->ends[channel->peer_index];
}

bool access_is_closed(const chorale_channel *channel)
{
    return table_of(channel) ? end_of(channel)->channel != channel->number + 1
                             : channel->has_close_message;
}

chorale_status access_try_fail(const chorale_channel *channel, const char *use)
{
    struct relay *relay = channel->relay;
    struct job *job = relay->job;
    if (table_of(channel) && table_of(channel)->has_failed &&
        fault_status(&job->fault) == CHORALE_OK) {
        atomic_compare_exchange_strong(&relay->report_deadline_ns, &(uint64_t){0},
                                       deadline_after(FAILURE_REPORT_NS));
        if (clock_ns() < relay->report_deadline_ns)
            return CHORALE_IN_PROGRESS;
    }
    fault_raise(&job->fault, CHORALE_ERR_PEER,
                "%s has closed a channel or destroyed its communicator, but %s %s",
                job_name(job, relay->peer).text, job_name(job, job->rank).text, use);
    return fault_report(&job->fault);
}

chorale_status access_fail(const chorale_channel *channel, const char *use)
{
    chorale_status status;
    for (struct backoff backoff = {0};
         (status = access_try_fail(channel, use)) == CHORALE_IN_PROGRESS;)
        backoff_pause(&backoff);
    return status;
}

bool access_try_lock(struct access *access)
{
    int error = pthread_mutex_trylock(&access->lock);
    return !error || (error == EOWNERDEAD && pthread_mutex_consistent(&access->lock) == 0);
}

static struct access *lock_any(struct exposure_table *table)
{
    static _Thread_local uint32_t index; /* so that threads rarely contend */
    for (struct backoff backoff = {0}; !access_try_lock(&table->accesses[index]);) {
        index = (index + 1) % MAX_ACCESSES;
        if (!index)
            backoff_pause(&backoff);
    }
    return &table->accesses[index];
}

void access_end(struct access *access)
{
    if (!access)
        return;
    atomic_store_explicit(&access->channel, 0, memory_order_release);
    pthread_mutex_unlock(&access->lock); /* A4 */
}

bool access_begin(const chorale_channel *channel, const struct channel_op *op, struct access **out)
{
    *out = NULL;
    if (!channel->relay)
        return true;
    struct access *access = lock_any(table_of(channel)); /* A1 */
    uint64_t written_bytes = op->kind == CHORALE_COMMAND_SIGNAL ? sizeof op->value
                             : op->kind == CHORALE_COMMAND_PUT  ? op->bytes
                                                                : 0;
    atomic_store_explicit(&access->offset, op->offset, memory_order_relaxed);
    atomic_store_explicit(&access->written_bytes, written_bytes, memory_order_relaxed);
    access->channel = channel->number + 1;
    if (access_is_closed(channel)) { /* A2 */
        access_end(access);
        return false;
    }
    *out = access;
    return true;
}

static bool closed_during_get(const chorale_channel *channel) /* A5 */
{
    chorale_semaphore_fence();
    return channel->relay && access_is_closed(channel);
}

static chorale_status perform_piece(const chorale_channel *channel, const struct channel_op *piece)
{
    struct access *access;
    if (!access_begin(channel, piece, &access))
        return access_fail(channel, "has used it");
    char *target = channel->peer_memory + piece->offset; /* A3 */
    if (piece->kind == CHORALE_COMMAND_SIGNAL) {
        chorale_semaphore_fence();
        chorale_semaphore_set((uint64_t *)target, piece->value);
    } else if (piece->kind == CHORALE_COMMAND_PUT) {
        memmove(target, piece->buffer, piece->bytes);
    } else {
        memmove(piece->buffer, target, piece->bytes);
    }
    access_end(access);
    if (piece->kind == CHORALE_COMMAND_GET && closed_during_get(channel))
        return access_fail(channel, "was reading from it");
    return CHORALE_OK;
}

chorale_status access_perform(const chorale_channel *channel, struct channel_op op)
{
    if (op.kind == CHORALE_COMMAND_SIGNAL)
        return perform_piece(channel, &op);
    /* A copy within this rank stays whole, since its ends may overlap. */
    uint64_t piece_bytes = channel->relay ? PIECE_BYTES : op.bytes;
    chorale_status status = CHORALE_OK;
    for (uint64_t left = op.bytes; left && status == CHORALE_OK; left -= op.bytes) {
        op.bytes = min_u64(left, piece_bytes);
        status = perform_piece(channel, &op);
        op.buffer += op.bytes;
        op.offset += op.bytes;
    }
    return status;
}

void access_add_in_flight(chorale_channel *channel, const struct channel_op *op)
{
    channel->is_copying = true;
    channel->is_getting |= op->kind == CHORALE_COMMAND_GET;
    if (channel->relay)
        end_of(channel)->bytes_in_flight += op->bytes;
}

bool access_finish_in_flight(chorale_channel *channel)
{
    if (channel->relay)
        end_of(channel)->bytes_in_flight = 0;
    if (channel->is_getting && closed_during_get(channel) &&
        access_try_fail(channel, "was reading from it") == CHORALE_IN_PROGRESS)
        return false;
    channel->is_copying = channel->is_getting = false;
    return true;
}
