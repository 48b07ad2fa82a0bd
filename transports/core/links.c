#include "transports/core/links.h"

#include "bootstrap/control/message_queue.h"
#include "lib/backoff.h"

const char *links_transport_name(const struct links *links, uint32_t peer)
{
    const struct transport *transport = links->peers[peer].transport;
    if (links_is_mapped(links, peer) && links->multicast.transport)
        transport = links->multicast.transport;
    if (transport && links->flag_links)
        transport = links->flag_links->peers[peer].transport;
    return transport ? transport->name : NULL;
}

chorale_status links_get(struct links *links, uint32_t peer, uint32_t kind,
                         struct chorale_link *link)
{
    if (!links_is_mapped(links, peer))
        return net_link(links->net, peer, kind, link);
    chorale_status status = links->lazy ? links->await_link(links->lazy, peer) : CHORALE_OK;
    if (status == CHORALE_OK)
        *link = links->peers[peer].link;
    return status;
}

bool links_are_flushed(struct links *links, bool closing, uint64_t idle_ns)
{
    struct job *job = links->job;
    uint32_t peer = net_find_unflushed(links->net, closing);
    if (peer != NO_PEER && idle_ns >= job->settings.timeout_ns)
        fault_raise(&job->fault, CHORALE_ERR_TIMEOUT,
                    "%s could not deliver its last sends to %s within CHORALE_TIMEOUT",
                    job_name(job, job->rank).text, job_name(job, peer).text);
    return peer == NO_PEER;
}

bool links_flush(struct links *links, uint64_t deadline_ns)
{
    if (!message_flush(links->job, deadline_ns))
        return false;
    if (!links->net)
        return true;
    struct backoff backoff = {0};
    bool is_flushed;
    net_lock(links->net);
    do {
        if (net_progress(links->net))
            backoff = (struct backoff){0};
        is_flushed = links_are_flushed(links, true, backoff_pause(&backoff));
    } while (!is_flushed && fault_status(&links->job->fault) == CHORALE_OK &&
             clock_ns() < deadline_ns);
    net_unlock(links->net);
    return is_flushed;
}
