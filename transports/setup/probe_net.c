#include "transports/setup/probe_net.h"

#include <stdlib.h>
#include <string.h>

#include "lib/backoff.h"
#include "lib/parse.h"

#define TRIAL_NS (10 * SECOND)

enum vote { VOTE_WORKS, VOTE_LACKS, VOTE_FAILS };

/* There is one for each rail that a transport may have, and they are larger than any packet. */
#define SAMPLES 4

struct sample {
    uint64_t semaphore;
    uint64_t words[SPARE_BOX_BYTES / SAMPLES / 8 - 1];
};

static struct sample *samples_in(const struct links *links, char *box)
{
    return (struct sample *)(box + links->needs.box_bytes) - SAMPLES;
}

static struct sample sample_from(const struct job *job, uint32_t rank)
{
    struct sample sample = {.semaphore = 1};
    uint64_t fingerprint = secret_fingerprint(&job->secret);
    for (size_t i = 0; i < LENGTH(sample.words); i++)
        sample.words[i] = hash_bytes(rank + i, &fingerprint, sizeof fingerprint);
    return sample;
}

/* On a regular layout, the rank with the same place on the next or the previous node. */
static uint32_t neighbour(const struct job *job, bool next)
{
    const struct topology *topology = &job->topology;
    uint32_t stride = topology->node_count > 1 ? topology->largest_node : 1;
    uint32_t at =
        topology->node_start[topology->node_of[job->rank]] + topology->node_rank_of[job->rank];
    return topology->ranks[(at + (next ? stride : job->size - stride)) % job->size];
}

static chorale_status send_samples(const struct links *links)
{
    struct chorale_link link;
    struct sample sample = sample_from(links->job, links->job->rank);
    chorale_status status = net_link(links->net, neighbour(links->job, true), &link);
    for (size_t i = 0; i < SAMPLES && status == CHORALE_OK; i++) {
        struct sample *place = samples_in(links, link.outbox) + i;
        status = links->device->ops->copy(links->device, &sample, sizeof sample, place);
        net_lock(links->net);
        net_post(links->net, &(struct chorale_notice){&place->semaphore, sample.semaphore,
                                                      sizeof sample.words, link.peer});
        net_unlock(links->net);
    }
    return status;
}

/* CHORALE_IN_PROGRESS until this sample has come, and the rank's own have gone. */
static chorale_status poll_sample(const struct links *links, const struct sample *place)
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
        status = links->device->ops->copy(links->device, place, sizeof semaphore, &semaphore);
    return status == CHORALE_OK && !(is_sent && semaphore) ? CHORALE_IN_PROGRESS : status;
}

static chorale_status await_sample(const struct links *links, uint32_t peer,
                                   const struct sample *place)
{
    const struct job *job = links->job;
    uint64_t patience_ns = min_u64(TRIAL_NS, job->settings.timeout_ns / 2);
    chorale_status status;
    for (struct backoff backoff = {0}; (status = poll_sample(links, place)) == CHORALE_IN_PROGRESS;)
        if (backoff_pause(&backoff) > patience_ns)
            return fail(CHORALE_ERR_TIMEOUT, "a trial with ranks %u and %u got nowhere in %.1f s",
                        peer, neighbour(job, true), (double)patience_ns / SECOND);
    struct sample got, wanted = sample_from(job, peer);
    if (status == CHORALE_OK)
        status = links->device->ops->copy(links->device, place, sizeof got, &got);
    if (status == CHORALE_OK && memcmp(&got, &wanted, sizeof got) != 0)
        return fail(CHORALE_ERR_PEER, "wrong data came from %s", job_name(job, peer).text);
    return status;
}

static chorale_status trade_samples(const struct links *links)
{
    struct chorale_link link;
    chorale_status status = send_samples(links);
    if (status == CHORALE_OK)
        status = net_link(links->net, neighbour(links->job, false), &link);
    for (size_t i = 0; i < SAMPLES && status == CHORALE_OK; i++)
        status = await_sample(links, link.peer, samples_in(links, link.inbox) + i);
    return status;
}

/* A rank's own reason is in chorale_last_error(). */
static chorale_status count_votes(struct job *job, uint8_t own, struct skip_reason *obstacle)
{
    if (own != VOTE_WORKS)
        text_append(obstacle->reason, sizeof obstacle->reason, "%s", chorale_last_error());
    uint8_t *votes = malloc(job->size);
    if (!votes)
        return fail_memory("the choice of a transport");
    chorale_status status = rendezvous_allgather(&job->rendezvous, &own, sizeof own, votes);
    bool all_lack = true;
    for (uint32_t rank = 0; status == CHORALE_OK && rank < job->size; rank++) {
        all_lack &= votes[rank] == VOTE_LACKS;
        if (votes[rank] != VOTE_WORKS && !*obstacle->reason)
            text_append(obstacle->reason, sizeof obstacle->reason, "%s cannot use it, and says why",
                        job_name(job, rank).text);
    }
    obstacle->is_surprise = *obstacle->reason && !all_lack;
    free(votes);
    return status;
}

static enum vote stand(struct links *links, const struct transport *transport)
{
    bool is_named = parse_filter_names(links->job->settings.transports, transport->name);
    if ((!is_named && transport->recommend && transport->recommend() != CHORALE_OK) ||
        transport_probe(transport, links->device) != CHORALE_OK)
        return VOTE_LACKS;
    return net_open(transport, links->job, links->device, links->carrier_ref, &links->needs,
                    &links->net) == CHORALE_OK
               ? VOTE_WORKS
               : VOTE_FAILS;
}

chorale_status probe_net(struct links *links, const struct transport *transport,
                         struct skip_reason *obstacle)
{
    chorale_status status = count_votes(links->job, stand(links, transport), obstacle);
    /* The proxy serves the others' trials while this rank waits for their votes. */
    if (status == CHORALE_OK && !*obstacle->reason && transport->net->needs_self_test)
        status = count_votes(
            links->job, trade_samples(links) == CHORALE_OK ? VOTE_WORKS : VOTE_FAILS, obstacle);
    if (status == CHORALE_OK && !*obstacle->reason) {
        net_pass_self_test(links->net);
    } else if (status == CHORALE_OK) {
        net_close(links->net);
        links->net = NULL;
    }
    return status;
}
