#include "transports/setup/probe_net.h"

#include <string.h>

#include "bootstrap/control/rounds.h"
#include "lib/backoff.h"
#include "lib/log.h"
#include "lib/parse.h"

#define SELF_TEST_NS (10 * SECOND)

/* The self-test sends a sample for each rail that a transport may have. Each is larger than any
 * packet. */
#define SAMPLES 4

struct sample {
    uint64_t semaphore;
    uint64_t words[12 * KIB / 8 - 1];
};

static struct sample sample_from(const struct job *job, uint32_t rank)
{
    struct sample sample = {.semaphore = 1};
    uint64_t fingerprint = secret_fingerprint(&job->secret);
    for (size_t i = 0; i < LENGTH(sample.words); i++)
        sample.words[i] = hash_bytes(rank + i, &fingerprint, sizeof fingerprint);
    return sample;
}

/* On a regular layout, the rank with the same local rank in the next or the previous domain. */
static uint32_t neighbour(const struct job *job, bool next)
{
    const struct partition *domains = &job->topology.domains;
    uint32_t stride = domains->count > 1 ? domains->largest : 1;
    uint32_t at = domains->start[domains->group_of[job->rank]] + domains->local_rank_of[job->rank];
    return domains->ranks[(at + (next ? stride : job->size - stride)) % job->size];
}

static chorale_status send_samples(const struct links *links)
{
    struct chorale_link link;
    struct sample sample = sample_from(links->job, links->job->rank);
    chorale_status status =
        net_link(links->net, neighbour(links->job, true), SELF_TEST_LINK, &link);
    for (size_t i = 0; i < SAMPLES && status == CHORALE_OK; i++) {
        struct sample *slot = (struct sample *)link.outbox + i;
        status = links->device->ops->copy(links->device, &sample, sizeof sample, slot);
        net_lock(links->net);
        net_post(links->net, &(struct chorale_notice){&slot->semaphore, sample.semaphore,
                                                      sizeof sample.words, link.posted_to});
        net_unlock(links->net);
    }
    return status;
}

/* CHORALE_IN_PROGRESS until this sample has come, and the rank's own have gone. */
static chorale_status poll_sample(const struct links *links, const struct sample *slot)
{
    uint64_t semaphore = 0;
    net_lock(links->net);
    net_progress(links->net);
    bool is_sent = net_find_unflushed(links->net, false) == NO_PEER;
    chorale_status status = net_check(links->net);
    net_unlock(links->net);
    if (status == CHORALE_OK)
        status = fault_report(&links->job->fault);
    if (status == CHORALE_OK)
        status = links->device->ops->copy(links->device, slot, sizeof semaphore, &semaphore);
    return status == CHORALE_OK && !(is_sent && semaphore) ? CHORALE_IN_PROGRESS : status;
}

static chorale_status await_sample(const struct links *links, uint32_t peer,
                                   const struct sample *slot)
{
    const struct job *job = links->job;
    uint64_t timeout_ns = min_u64(SELF_TEST_NS, job->settings.timeout_ns / 2);
    chorale_status status;
    for (struct backoff backoff = {0}; (status = poll_sample(links, slot)) == CHORALE_IN_PROGRESS;)
        if (backoff_pause(&backoff) > timeout_ns)
            return fail(CHORALE_ERR_TIMEOUT,
                        "a self-test with ranks %u and %u got nowhere in %.1f s", peer,
                        neighbour(job, true), (double)timeout_ns / SECOND);
    struct sample got, wanted = sample_from(job, peer);
    if (status == CHORALE_OK)
        status = links->device->ops->copy(links->device, slot, sizeof got, &got);
    if (status == CHORALE_OK && memcmp(&got, &wanted, sizeof got) != 0)
        return fail(CHORALE_ERR_PEER, "wrong data came from %s", job_name(job, peer).text);
    return status;
}

static chorale_status exchange_samples(const struct links *links)
{
    struct chorale_link link;
    chorale_status status = send_samples(links);
    if (status == CHORALE_OK)
        status = net_link(links->net, neighbour(links->job, false), SELF_TEST_LINK, &link);
    for (size_t i = 0; i < SAMPLES && status == CHORALE_OK; i++)
        status = await_sample(links, link.peer, (struct sample *)link.inbox + i);
    return status;
}

/* Unless `own` is VOTE_WORKS, chorale_last_error() has this rank's reason. */
static chorale_status vote(struct job *job, enum vote own, struct skip_reason *reason)
{
    if (own != VOTE_WORKS)
        text_append(reason->text, sizeof reason->text, "%s", chorale_last_error());
    struct vote_result result;
    chorale_status status = round_vote(job, own, &result);
    bool has_failed = status == CHORALE_OK && result.vote == VOTE_FAILS;
    reason->is_unexpected = has_failed && job->rank == 0; /* one warning for the job */
    if (has_failed && own == VOTE_WORKS)
        text_append(reason->text, sizeof reason->text, "%s cannot use it: %s",
                    job_name(job, result.rank).text, result.reason);
    return status;
}

static enum vote try_to_open(struct links *links, const struct transport *transport)
{
    bool is_named = parse_filter_names(links->job->settings.transports, transport->name);
    if (!is_named && transport->recommend && transport->recommend() != CHORALE_OK)
        return VOTE_LACKS;
    if (transport_probe(transport, links->device) != CHORALE_OK)
        return transport->has_hardware && transport->has_hardware() ? VOTE_FAILS : VOTE_LACKS;
    struct link_needs needs = links->needs;
    needs.is_tested_first = true;
    needs.net_boxes[SELF_TEST_LINK] =
        (struct net_box_needs){.bytes = SAMPLES * sizeof(struct sample), .slots = SAMPLES};
    return net_open(transport, links->job, links->device, links->carrier_ref, &needs,
                    &links->net) == CHORALE_OK
               ? VOTE_WORKS
               : VOTE_FAILS;
}

static chorale_status warn_of_drawback(const struct links *links)
{
    struct job *job = links->job;
    const char *drawback = net_drawback(links->net);
    struct vote_result result;
    chorale_status own = *drawback ? fail(CHORALE_ERR_UNAVAILABLE, "%s", drawback) : CHORALE_OK;
    chorale_status status = round_vote(job, own == CHORALE_OK ? VOTE_WORKS : VOTE_FAILS, &result);
    if (status == CHORALE_OK && result.vote == VOTE_FAILS && job->rank == 0)
        log_line(LOG_WARN, "%s: the network will be slow for %s, and perhaps others: %s",
                 job->fault.label, job_name(job, result.rank).text, result.reason);
    return status;
}

chorale_status probe_net(struct links *links, const struct transport *transport,
                         struct skip_reason *reason)
{
    chorale_status status = vote(links->job, try_to_open(links, transport), reason);
    /* The proxy serves the others' self-tests while this rank waits for their votes. */
    if (status == CHORALE_OK && !*reason->text && transport->net->needs_self_test)
        status = vote(links->job, exchange_samples(links) == CHORALE_OK ? VOTE_WORKS : VOTE_FAILS,
                      reason);
    if (status == CHORALE_OK && !*reason->text) {
        net_pass_self_test(links->net);
        if (transport->net->needs_self_test)
            status = warn_of_drawback(links);
    } else if (status == CHORALE_OK) {
        net_close(links->net);
        links->net = NULL;
    }
    return status;
}
