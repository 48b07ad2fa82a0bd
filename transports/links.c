#include "transports/links.h"

#include <stdlib.h>
#include <unistd.h>

#include "lib/backoff.h"
#include "lib/log.h"
#include "transports/pairing.h"
#include "transports/registry.h"

static bool serves(const struct transport *transport, const struct device *device)
{
    return device_is_gpu(device) ? transport->serves_gpu : transport->serves_cpu;
}

/* Tries the mapped transports that come before the first posted one. */
static chorale_status link_node(struct links *links, const struct transport *const *allowed,
                                struct pairing *pairing)
{
    const struct topology *topology = &links->job->topology;
    chorale_status status = CHORALE_OK;
    for (size_t i = 0; allowed[i] && status == CHORALE_OK; i++) {
        if (!serves(allowed[i], links->device))
            continue;
        if (allowed[i]->posted || pairing_is_complete(pairing, topology))
            break;
        links->arenas[i].transport = allowed[i];
        status = pairing_try(pairing, &links->arenas[i], links);
    }
    links->all_mapped = topology->node_count == 1 && pairing_is_complete(pairing, topology);
    return status;
}

static chorale_status refuse_peer(const struct links *links, uint32_t peer, const char *obstacle)
{
    const struct job *job = links->job;
    bool near = job->topology.node_of[peer] == job->topology.node_of[job->rank];
    return fail(CHORALE_ERR_UNAVAILABLE,
                "no transport that CHORALE_TRANSPORT or config.transports allows (\"%s\") reaches "
                "%s, a %s rank on %s node%s%s",
                job->settings.transports, job_name(job, peer).text,
                device_is_gpu(links->device) ? "GPU" : "CPU", near ? "the same" : "another",
                *obstacle ? "; " : "", obstacle);
}

static chorale_status link_rest(struct links *links, const struct transport *const *allowed,
                                size_t slots, const char *obstacle)
{
    while (*allowed && !((*allowed)->posted && serves(*allowed, links->device)))
        allowed++;
    for (uint32_t peer = 0; peer < links->job->size; peer++) {
        if (peer == links->job->rank || links->peers[peer].transport)
            continue;
        if (!*allowed)
            return refuse_peer(links, peer, obstacle);
        links->peers[peer].transport = *allowed;
        links->posted = (*allowed)->posted;
    }
    /* For each slot, one notice of data going out and one of room coming free. */
    return links->posted
               ? links->posted->open(links->job, links->box_bytes, 2 * slots, &links->posted_state)
               : CHORALE_OK;
}

static void log_choices(const struct links *links, const char *obstacle)
{
    const struct job *job = links->job;
    if (*obstacle)
        log_line(LOG_WARN, "%s: using a slower transport for some peers, because of %s",
                 job->fault.label, obstacle);
    for (uint32_t peer = 0; job->settings.log >= LOG_INFO && peer < job->size; peer++)
        if (peer != job->rank)
            log_line(LOG_INFO, "%s: %s reaches %s", job->fault.label,
                     links->peers[peer].transport->name, job_name(job, peer).text);
}

chorale_status links_open(struct job *job, const struct device *device,
                          const struct transport *const *allowed, size_t box_bytes, size_t slots,
                          struct links *links)
{
    *links = (struct links){.job = job,
                            .device = device,
                            .box_bytes = round_up(box_bytes, (size_t)sysconf(_SC_PAGESIZE)),
                            .peers = calloc(job->size, sizeof *links->peers)};
    if (!links->peers)
        return fail_memory("the links");
    struct pairing pairing;
    chorale_status status = pairing_open(job, &pairing);
    if (status == CHORALE_OK)
        status = link_node(links, allowed, &pairing);
    if (status == CHORALE_OK)
        status = link_rest(links, allowed, slots, pairing.obstacle);
    if (status == CHORALE_OK)
        status = registry_open(links);
    if (status == CHORALE_OK)
        log_choices(links, pairing.obstacle);
    pairing_close(&pairing);
    return status;
}

void links_close(struct links *links)
{
    const struct device *device = links->device;
    registry_close(links->registry);
    if (links->posted_state)
        links->posted->close(links->posted_state);
    for (uint32_t peer = 0; links->peers && peer < links->job->size; peer++) {
        struct peer_link *entry = &links->peers[peer];
        if (entry->link.posted)
            device->ops->release(device, MEMORY_HOST, 2 * links->box_bytes, entry->link.inbox);
        else if (entry->link.inbox)
            entry->transport->mapped->release(device, &entry->outbox);
    }
    for (size_t i = 0; i < MAX_TRANSPORTS; i++)
        if (links->arenas[i].transport)
            links->arenas[i].transport->mapped->release(device, &links->arenas[i].region);
    free(links->peers);
}

chorale_status links_get(struct links *links, uint32_t peer, struct chorale_link *link)
{
    struct chorale_link *made = &links->peers[peer].link;
    chorale_status status = CHORALE_OK;
    if (!made->inbox) {
        void *boxes;
        status =
            links->device->ops->allocate(links->device, MEMORY_HOST, 2 * links->box_bytes, &boxes);
        if (status != CHORALE_OK)
            return status;
        *made = (struct chorale_link){boxes, (char *)boxes + links->box_bytes, peer, true, NULL};
        status = links->posted->connect(links->posted_state, made);
    }
    *link = *made;
    return status;
}

void links_check_delivery(struct links *links, uint64_t idle_ns)
{
    struct job *job = links->job;
    if (idle_ns >= job->settings.timeout_ns)
        fault_raise(&job->fault, CHORALE_ERR_TIMEOUT,
                    "%s could not deliver its last sends within CHORALE_TIMEOUT",
                    job_name(job, job->rank).text);
}

void links_flush(struct links *links)
{
    struct backoff backoff = {0};
    while (links->posted_state && !links->posted->is_flushed(links->posted_state, true) &&
           fault_status(&links->job->fault) == CHORALE_OK) {
        if (links->posted->progress(links->posted_state))
            backoff = (struct backoff){0};
        else
            links_check_delivery(links, backoff_pause(&backoff));
    }
}
