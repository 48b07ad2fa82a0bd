#include "transports/setup/probe_net.h"

#include <stdlib.h>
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
static struct partners partners_on_rail(const struct job *job, uint32_t rank)
{
    const struct partition *domains = &job->topology.domains;
    uint32_t stride = domains->count > 1 ? domains->largest : 1;
    uint32_t at = domains->start[domains->group_of[rank]] + domains->local_rank_of[rank];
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
    if (!is_named && transport->recommend &&
        transport->recommend(&links->job->settings) != CHORALE_OK)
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

/* What one try of a transport has found. The text of `reason` is empty if it works on its rails. */
struct findings {
    struct skip_reason *reason;
    bool has_opened;
    struct vote_result across_rails; /* on an irregular layout, the first test has crossed them */
};

/* The proxy serves the others' self-tests while this rank waits for their votes. */
static chorale_status try_network(struct links *links, const struct transport *transport,
                                  struct findings *found)
{
    struct job *job = links->job;
    *found->reason = (struct skip_reason){0};
    found->across_rails.vote = VOTE_WORKS;
    chorale_status status = vote(job, try_to_open(links, transport), found->reason);
    found->has_opened = status == CHORALE_OK && !*found->reason->text;
    if (!found->has_opened || !transport->net->needs_self_test)
        return status;
    status = vote(job, exchange_samples(links, partners_on_rail(job, job->rank)), found->reason);
    if (status != CHORALE_OK || *found->reason->text || !partition_is_grid(&job->topology.domains))
        return status;
    return round_vote(job, exchange_samples(links, partners_across_rails(job)),
                      &found->across_rails);
}

static bool has_failed_self_test(const struct findings *found)
{
    return found->has_opened && (*found->reason->text || found->across_rails.vote != VOTE_WORKS);
}

/* `port_bits` is by rank, or NULL for none. */
static void close_network(struct links *links, const uint64_t *port_bits)
{
    net_close(links->net);
    links->net = NULL;
    for (uint32_t rank = 0; rank < links->job->size; rank++)
        links->job->ranks[rank].port_bits = port_bits ? port_bits[rank] : 0;
}

/* Whether the ranks' ports explain the failed self-test. They do not if all ranks share a rail, or
 * if ranks that have reached each other seem to share none, as when nodes differ in their ports. */
static bool seems_rail_only(const struct job *job, const uint64_t *port_bits, bool works_on_rail)
{
    uint64_t shared = UINT64_MAX;
    for (uint32_t rank = 0; rank < job->size; rank++) {
        uint32_t partner = partners_on_rail(job, rank).ranks[SIDE_AFTER];
        if (!port_bits[rank] || (works_on_rail && !(port_bits[rank] & port_bits[partner])))
            return false;
        shared &= port_bits[rank];
    }
    return !shared;
}

/* The ranks try again, knowing each other's ports; see net_crosses_rails(). */
static chorale_status retry_if_rail_only(struct links *links, const struct transport *transport,
                                         struct findings *found)
{
    struct job *job = links->job;
    uint64_t own = net_port_bits(links->net), *port_bits = calloc(job->size, sizeof *port_bits);
    if (!port_bits)
        return fail_memory("the list of ports");
    bool works_on_rail = !*found->reason->text;
    chorale_status status = round_allgather(job, &own, sizeof own, port_bits);
    bool retries = status == CHORALE_OK && seems_rail_only(job, port_bits, works_on_rail);
    if (retries)
        close_network(links, port_bits);
    free(port_bits);
    if (!retries)
        return status;
    char cause[MESSAGE_BYTES / 2] = "";
    text_append(cause, sizeof cause, "%s",
                works_on_rail ? found->across_rails.reason : found->reason->text);
    status = try_network(links, transport, found);
    if (status == CHORALE_OK && found->has_opened && !has_failed_self_test(found) && job->rank == 0)
        log_line(LOG_WARN,
                 "%s: the fabric seems to be rail-only. A link between rails, as in an alltoall, "
                 "will use a farther port, through host memory. Without that, %s",
                 job->fault.label, cause);
    return status;
}

/* The job keeps the transport, because collectives that go through the hierarchy stay on their
 * rails, and any fallback is many times slower. */
static void warn_of_unjoined_rails(const struct job *job, const struct transport *transport,
                                   const struct vote_result *result)
{
    if (result->vote != VOTE_WORKS && job->rank == 0)
        log_line(
            LOG_WARN,
            "%s: the fabric seems to be rail-only, and the ranks' lists of ports differ: between "
            "nodes, %s joins only ranks with the same node rank. Calls that link others, such as "
            "alltoall, will fail; for those, let CHORALE_IB_DEVICES allow all ranks the same "
            "ports, or set CHORALE_TRANSPORT=^ib,ucx. %s found: %s",
            job->fault.label, transport->name, job_name(job, result->rank).text, result->reason);
}

chorale_status probe_net(struct links *links, const struct transport *transport,
                         struct skip_reason *reason)
{
    struct job *job = links->job;
    struct findings found = {.reason = reason};
    chorale_status status = try_network(links, transport, &found);
    if (status == CHORALE_OK && has_failed_self_test(&found) && !job->ranks[job->rank].port_bits)
        status = retry_if_rail_only(links, transport, &found);
    if (status != CHORALE_OK)
        return status;
    if (*reason->text) {
        close_network(links, NULL);
        return CHORALE_OK;
    }
    warn_of_unjoined_rails(job, transport, &found.across_rails);
    if (transport->net->needs_self_test)
        status = warn_of_drawback(links);
    if (status == CHORALE_OK)
        net_pass_self_test(links->net);
    return status;
}
