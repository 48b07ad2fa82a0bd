#include "transports/setup/probe_net.h"

#include <string.h>

#include "bootstrap/control/rounds.h"
#include "lib/backoff.h"
#include "lib/log.h"
#include "lib/parse.h"

#define SELF_TEST_NS (10 * SECOND)
#define CROSS_RAIL_TEST_NS (5 * SECOND)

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

/* The two ranks with which a rank exchanges samples. They may be the same. */
struct partners {
    uint32_t ranks[SIDES];
    uint64_t timeout_ns;
};

/* On a regular layout, the ranks with the same local rank in the domains on either side. */
static struct partners partners_on_rail(const struct job *job)
{
    const struct partition *domains = &job->topology.domains;
    uint32_t stride = domains->count > 1 ? domains->largest : 1;
    uint32_t at = domains->start[domains->group_of[job->rank]] + domains->local_rank_of[job->rank];
    return (struct partners){{domains->ranks[(at + job->size - stride) % job->size],
                              domains->ranks[(at + stride) % job->size]},
                             min_u64(SELF_TEST_NS, job->settings.timeout_ns / 2)};
}

/* The next local rank in the next domain, and the previous one in the previous. The layout must be
 * regular. */
static struct partners partners_across_rails(const struct job *job)
{
    const struct partition *domains = &job->topology.domains;
    uint32_t domain = domains->group_of[job->rank], count = domains->count;
    uint32_t local = domains->local_rank_of[job->rank], size = domains->largest;
    return (struct partners){
        {partition_rank_at(domains, (domain + count - 1) % count, (local + size - 1) % size),
         partition_rank_at(domains, (domain + 1) % count, (local + 1) % size)},
        min_u64(CROSS_RAIL_TEST_NS, job->settings.timeout_ns / 2)};
}

static chorale_status send_samples(const struct links *links, uint32_t peer)
{
    struct chorale_link link;
    struct sample sample = sample_from(links->job, links->job->rank);
    chorale_status status = net_link(links->net, peer, SELF_TEST_LINK, &link);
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

static chorale_status await_sample(const struct links *links, const struct partners *partners,
                                   uint32_t peer, const struct sample *slot)
{
    const struct job *job = links->job;
    chorale_status status;
    for (struct backoff backoff = {0}; (status = poll_sample(links, slot)) == CHORALE_IN_PROGRESS;)
        if (backoff_pause(&backoff) > partners->timeout_ns)
            return fail(CHORALE_ERR_TIMEOUT,
                        "a self-test with ranks %u and %u got nowhere in %.1f s",
                        partners->ranks[SIDE_BEFORE], partners->ranks[SIDE_AFTER],
                        (double)partners->timeout_ns / SECOND);
    struct sample got, wanted = sample_from(job, peer);
    if (status == CHORALE_OK)
        status = links->device->ops->copy(links->device, slot, sizeof got, &got);
    if (status == CHORALE_OK && memcmp(&got, &wanted, sizeof got) != 0)
        return fail(CHORALE_ERR_PEER, "wrong data came from %s", job_name(job, peer).text);
    return status;
}

static chorale_status receive_samples(const struct links *links, const struct partners *partners,
                                      uint32_t peer)
{
    struct chorale_link link;
    chorale_status status = net_link(links->net, peer, SELF_TEST_LINK, &link);
    for (size_t i = 0; i < SAMPLES && status == CHORALE_OK; i++)
        status = await_sample(links, partners, peer, (struct sample *)link.inbox + i);
    return status;
}

/* Samples go both ways, so that a transport can tell a fault of its own port from a peer's. */
static enum vote exchange_samples(const struct links *links, struct partners partners)
{
    size_t count = partners.ranks[SIDE_BEFORE] == partners.ranks[SIDE_AFTER] ? 1 : SIDES;
    chorale_status status = CHORALE_OK;
    for (size_t i = 0; i < count && status == CHORALE_OK; i++)
        status = send_samples(links, partners.ranks[i]);
    for (size_t i = 0; i < count && status == CHORALE_OK; i++)
        status = receive_samples(links, &partners, partners.ranks[i]);
    return status == CHORALE_OK ? VOTE_WORKS : VOTE_FAILS;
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
    struct vote_result result;
    net_lock(links->net);
    const char *drawback = net_drawback(links->net);
    chorale_status own = *drawback ? fail(CHORALE_ERR_UNAVAILABLE, "%s", drawback) : CHORALE_OK;
    net_unlock(links->net);
    chorale_status status = round_vote(job, own == CHORALE_OK ? VOTE_WORKS : VOTE_FAILS, &result);
    if (status == CHORALE_OK && result.vote == VOTE_FAILS && job->rank == 0)
        log_line(LOG_WARN, "%s: the network will be slow for %s, and perhaps others: %s",
                 job->fault.label, job_name(job, result.rank).text, result.reason);
    return status;
}

/* A rail-only fabric keeps the transport, because collectives that go through the hierarchy stay on
 * their rails there, and any fallback is many times slower. On an irregular layout they do not, and
 * the first test has crossed the rails already. */
static chorale_status test_across_rails(const struct links *links,
                                        const struct transport *transport)
{
    struct job *job = links->job;
    if (!partition_is_grid(&job->topology.domains))
        return CHORALE_OK;
    struct vote_result result;
    chorale_status status =
        round_vote(job, exchange_samples(links, partners_across_rails(job)), &result);
    if (status == CHORALE_OK && result.vote == VOTE_FAILS && job->rank == 0)
        log_line(
            LOG_WARN,
            "%s: the fabric seems to be rail-only: between nodes, %s joins only ranks with the "
            "same node rank. Calls that link others, such as alltoall, will fail; for those, "
            "give all ranks the same ports or set CHORALE_TRANSPORT=^ib,ucx. %s found: %s",
            job->fault.label, transport->name, job_name(job, result.rank).text, result.reason);
    return status;
}

/* The proxy serves the others' self-tests while this rank waits for their votes. */
static chorale_status run_self_test(const struct links *links, const struct transport *transport,
                                    struct skip_reason *reason)
{
    struct job *job = links->job;
    chorale_status status = vote(job, exchange_samples(links, partners_on_rail(job)), reason);
    if (status != CHORALE_OK || *reason->text)
        return status;
    status = test_across_rails(links, transport);
    return status == CHORALE_OK ? warn_of_drawback(links) : status;
}

chorale_status probe_net(struct links *links, const struct transport *transport,
                         struct skip_reason *reason)
{
    chorale_status status = vote(links->job, try_to_open(links, transport), reason);
    if (status == CHORALE_OK && !*reason->text && transport->net->needs_self_test)
        status = run_self_test(links, transport, reason);
    if (status == CHORALE_OK && !*reason->text) {
        net_pass_self_test(links->net);
    } else if (status == CHORALE_OK) {
        net_close(links->net);
        links->net = NULL;
    }
    return status;
}
