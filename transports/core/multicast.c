#include "transports/core/multicast.h"

#include "bootstrap/control/rounds.h"
#include "lib/log.h"

/* Job scripts turn copies on whatever the machine, so only a transport that is named warns. */
void multicast_fall_back(struct multicast *multicast, const char *reason)
{
    log_line(multicast->is_named ? LOG_WARN : LOG_INFO, "%s: not using %s, because %s",
             multicast->job->fault.label, multicast->transport->name, reason);
    multicast_close(multicast);
}

bool multicast_vote(struct multicast *multicast, chorale_status own)
{
    struct vote_result result;
    multicast->start_status =
        round_vote(multicast->job, own == CHORALE_OK ? VOTE_WORKS : VOTE_FAILS, &result);
    if (multicast->start_status == CHORALE_OK && result.vote != VOTE_WORKS) {
        char reason[MESSAGE_BYTES] = "";
        text_append(reason, sizeof reason, "of %s: %s", job_name(multicast->job, result.rank).text,
                    result.reason);
        multicast_fall_back(multicast, reason);
    }
    return multicast->start_status == CHORALE_OK && multicast->transport;
}

bool multicast_open(struct multicast *multicast, size_t bytes)
{
    multicast->bytes = bytes;
    for (multicast_step *const *step = multicast->transport->multicast->steps; *step; step++)
        if (!multicast_vote(multicast, (*step)(multicast)))
            return false;
    return true;
}

void multicast_close(struct multicast *multicast)
{
    if (multicast->state)
        multicast->transport->multicast->close(multicast);
    *multicast = (struct multicast){0};
}

void multicast_bind(struct multicast *multicast, uint32_t key, void *address, size_t bytes)
{
    if (multicast->windows &&
        multicast->transport->multicast->bind(multicast, key, address, bytes) != CHORALE_OK)
        log_line(LOG_INFO, "%s: %s will stage calls on %zu registered bytes: %s",
                 multicast->job->fault.label, multicast->transport->name, bytes,
                 chorale_last_error());
}

void multicast_unbind(struct multicast *multicast, uint32_t key)
{
    if (multicast->windows)
        multicast->transport->multicast->unbind(multicast, key);
}

static chorale_status write_word(const struct multicast *multicast, uint64_t *word, uint64_t value)
{
    const struct device *device = multicast->device;
    chorale_status status = device->ops->copy(device, &value, sizeof value, word);
    return status == CHORALE_OK ? status : job_fail(multicast->job, status);
}

chorale_status multicast_open_window(struct multicast *multicast, uint32_t key, uint64_t shift)
{
    struct chorale_window *window = &multicast->windows[key % CHORALE_WINDOWS];
    chorale_status status = write_word(multicast, &window->shift, shift);            /* W1 */
    return status == CHORALE_OK ? write_word(multicast, &window->key, key) : status; /* W2 */
}

void multicast_close_window(struct multicast *multicast, uint32_t key)
{
    write_word(multicast, &multicast->windows[key % CHORALE_WINDOWS].key, CHORALE_NO_KEY);
}
