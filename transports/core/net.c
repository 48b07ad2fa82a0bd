#include "transports/core/net.h"

#include <stdlib.h>

#include "bootstrap/control/control.h"
#include "bootstrap/socket/socket.h"
#include "lib/topology/locality.h"
#include "lib/work_queue.h"
#include "transports/core/net_conn.h"
#include "transports/core/proxy.h"

#define CUT_LOOK_NS (500 * MILLISECOND)

struct net {
    struct net_context net_context;
    size_t queue_length;
    uint32_t most_held_credits;
    atomic_bool is_on_trial;
    uint64_t next_cut_look_ns;
    struct proxy proxy;

    /* Making boxes can stall in CUDA, so neither the control thread nor the proxy does it. */
    struct work_queue porter;
    pthread_mutex_t making;
    _Atomic(struct net_conn *) conns; /* a list, which only grows */
};

static size_t boxes_bytes(const struct net_context *net_context)
{
    return round_up(2 * net_context->box_bytes,
                    net_context->box_memory == MEMORY_LOCAL ? GPU_PAGE_BYTES : 1);
}

static chorale_status make_net_conn(struct net *net, uint32_t peer)
{
    struct net_context *net_context = &net->net_context;
    const struct device *device = net_context->device;
    struct net_conn *net_conn =
        calloc(1, sizeof *net_conn + net->queue_length * sizeof *net_conn->queue);
    if (!net_conn)
        return fail_memory("a link");
    void *boxes;
    struct numa_scope visit = locality_enter_memory(device->pci_id);
    chorale_status status =
        device->ops->allocate(device, net_context->box_memory, boxes_bytes(net_context), &boxes);
    locality_leave_memory(visit);
    if (status != CHORALE_OK) {
        free(net_conn);
        return status;
    }
    net_conn->link =
        (struct chorale_link){boxes, (char *)boxes + net_context->box_bytes, peer, true, NULL};
    net_conn->out_fd = net_conn->in_fd = net_conn->probe_fd = net_conn->dma_buf = -1;
    atomic_init(&net_conn->offered_fd, -1);
    if (net_context->box_memory == MEMORY_LOCAL) /* or else the transport does without */
        device->ops->export_dma_buf(device, boxes, boxes_bytes(net_context), &net_conn->dma_buf);
    net_conn->queue_length = net->queue_length;
    net_conn->next = net->conns;
    net_context->conns[peer] = net_conn;
    net->conns = net_conn;
    return CHORALE_OK;
}

chorale_status net_link(struct net *net, uint32_t peer, struct chorale_link *link)
{
    pthread_mutex_lock(&net->making);
    chorale_status status = net->net_context.conns[peer] ? CHORALE_OK : make_net_conn(net, peer);
    pthread_mutex_unlock(&net->making);
    if (status == CHORALE_OK)
        *link = net->net_context.conns[peer]->link;
    return status;
}

struct caller {
    struct work_item chore;
    uint32_t peer;
    int fd;
};

static void turn_away(struct net *net, int fd, chorale_status status)
{
    if (!net->is_on_trial)
        job_fail(net->net_context.job, status);
    fd_close(&fd);
}

static void seat_caller(void *context, struct work_item *chore) /* W2 */
{
    struct net *net = context;
    struct caller caller = *(struct caller *)chore;
    free(chore);
    chorale_status status = net_link(net, caller.peer, &(struct chorale_link){0});
    if (status != CHORALE_OK) {
        turn_away(net, caller.fd, status);
        return;
    }
    fd_close(&(int){atomic_exchange(&net->net_context.conns[caller.peer]->offered_fd, caller.fd)});
    proxy_wake(&net->proxy);
}

static void take_connection(void *context, const struct hello *hello, int fd)
{
    uint32_t peer = hello->from;
    struct net *net = context;
    if (hello->tag == ~net_context_tag(&net->net_context))
        socket_send(fd, "", 1, 0); /* W4 */
    if (hello->tag !=
        net_context_tag(&net->net_context)) { /* that, or left over from a failed trial */
        fd_close(&fd);
        return;
    }
    struct net_conn *net_conn = net->net_context.conns[peer];
    if (net_conn) {
        fd_close(&(int){atomic_exchange(&net_conn->offered_fd, fd)});
        proxy_wake(&net->proxy);
        return;
    }
    struct caller *caller = malloc(sizeof *caller);
    if (caller)
        *caller = (struct caller){.peer = peer, .fd = fd};
    chorale_status status =
        caller ? work_queue_post(&net->porter, &caller->chore) : fail_memory("a link");
    if (status != CHORALE_OK) {
        free(caller);
        turn_away(net, fd, status);
    }
}

chorale_status net_open(const struct transport *transport, struct job *job,
                        const struct device *device, const struct carrier_ref *carrier_ref,
                        const struct link_needs *needs, struct net **out)
{
    struct net *net = *out = calloc(1, sizeof *net);
    if (!net)
        return fail_memory("the network");
    net->net_context =
        (struct net_context){.transport = transport,
                             .job = job,
                             .device = device,
                             .carrier_ref = carrier_ref,
                             .box_bytes = needs->box_bytes,
                             .service = needs->is_for_channels ? SERVICE_RELAY : SERVICE_LINK,
                             .may_use_gpu_memory = !needs->is_for_channels && device_is_gpu(device),
                             .conns = calloc(job->size, sizeof *net->net_context.conns),
                             .box_memory = MEMORY_HOST};
    /* For each slot, one frame of data going out and one credit. */
    for (net->queue_length = 1; net->queue_length < 2 * needs->slots;)
        net->queue_length *= 2;
    /* Every lane keeps over half of its slots in use, and plans need only one. */
    net->most_held_credits = (needs->least_depth - 1) / 2;
    net->is_on_trial = true;
    pthread_mutex_init(&net->making, NULL);
    work_queue_init("chorale-porter", seat_caller, net, &net->porter);
    proxy_init(net, device, &net->proxy);
    chorale_status status = net->net_context.conns ? transport->net->open(&net->net_context)
                                                   : fail_memory("the network");
    if (status == CHORALE_OK && !needs->is_for_channels)
        status = proxy_start(&net->proxy);
    if (status == CHORALE_OK)
        control_set_handler(job->control, net->net_context.service, take_connection, net);
    return status;
}

void net_pass_self_test(struct net *net)
{
    net->is_on_trial = false;
}

void net_close(struct net *net)
{
    if (!net)
        return;
    struct net_context *net_context = &net->net_context;
    control_set_handler(net_context->job->control, net_context->service, NULL, NULL);
    work_queue_close(&net->porter);
    proxy_close(&net->proxy);
    for (struct net_conn *net_conn = net->conns; net_conn; net_conn = net_conn->next)
        net_conn_close(net_context, net_conn);
    if (net_context->state)
        net_context->transport->net->close(net_context);
    for (struct net_conn *net_conn = net->conns, *next; net_conn; net_conn = next) {
        next = net_conn->next;
        if (!net_context->boxes_are_in_use)
            net_context->device->ops->release(net_context->device, net_context->box_memory,
                                              boxes_bytes(net_context), net_conn->link.inbox);
        free(net_conn);
    }
    free(net_context->conns);
    free(net);
}

const char *net_route(const struct net *net)
{
    return net->net_context.route;
}

chorale_status net_open_fifo(struct net *net, uint64_t first_ticket, struct chorale_fifo *fifo)
{
    return proxy_open_fifo(&net->proxy, first_ticket, fifo);
}

void net_lock(struct net *net)
{
    proxy_relieve(&net->proxy);
}

void net_unlock(struct net *net)
{
    proxy_resume(&net->proxy, true);
}

void net_unlock_paused(struct net *net)
{
    proxy_resume(&net->proxy, false);
}

void net_post(struct net *net, const struct chorale_notice *notice)
{
    struct net_conn *net_conn = net->net_context.conns[notice->posted_to];
    net_conn->queue[net_conn->posted++ & (net_conn->queue_length - 1)] =
        (struct frame){(uint64_t)((char *)notice->semaphore - net_conn->link.outbox), notice->value,
                       notice->bytes, net->net_context.job->rank};
    /* A credit that rides with data costs no message of its own. */
    if (notice->bytes ||
        net_conn->posted - max_u64(net_conn->due, net_conn->taken) > net->most_held_credits)
        net_conn->due = net_conn->posted;
}

static void post(void *net, const struct chorale_notice *notice)
{
    net_post(net, notice);
}

static void add_zero_copy_range(void *context,
                                const struct chorale_zero_copy_range *zero_copy_range)
{
    struct net *net = context;
    struct net_conn *net_conn = net->net_context.conns[zero_copy_range->peer];
    net_conn->zero_copy_ranges[net_conn->zero_copy_range_count++] = *zero_copy_range;
}

struct chorale_host_sink net_host_sink(struct net *net)
{
    return (struct chorale_host_sink){
        post, net, net->net_context.transport->net->has_zero_copy ? add_zero_copy_range : NULL};
}

static bool has_work(const struct net_conn *net_conn)
{
    return net_conn->taken < net_conn->due || net_conn->in_flight;
}

bool net_progress(struct net *net)
{
    struct net_context *net_context = &net->net_context;
    const struct net_ops *ops = net_context->transport->net;
    bool moved = proxy_drain_fifo(&net->proxy);
    bool looks_for_cuts = clock_ns() >= net->next_cut_look_ns;
    if (looks_for_cuts)
        net->next_cut_look_ns = deadline_after(CUT_LOOK_NS);
    for (struct net_conn *net_conn = net->conns; net_conn; net_conn = net_conn->next) {
        if (looks_for_cuts || net_conn->peer == PEER_PROBED)
            net_conn_look(net_context, net_conn);
        if (!net_conn->is_open && !net_conn->fails_at_ns)
            moved |= net_conn_set_up(net_context, net_conn);
        if ((!net_conn->is_open || has_work(net_conn)) && net_conn_watch(net_context, net_conn) &&
            !net->is_on_trial)
            fault_raise(&net_context->job->fault, net_conn->status, "%s", net_conn->trouble);
        if (net_conn->is_open && has_work(net_conn))
            moved |= ops->send(net_context, net_conn);
    }
    return ops->receive(net_context) || moved;
}

static bool is_flushed(struct net_context *net_context, struct net_conn *net_conn, bool closing)
{
    const struct net_ops *ops = net_context->transport->net;
    /* What was sent last may have been lost to a reset. */
    if (closing && net_conn->is_open) {
        net_conn->next_look_ns = 0;
        net_conn_watch(net_context, net_conn);
    }
    if (net_conn->fails_at_ns)
        return net_conn->is_finished && net_conn->taken == net_conn->posted;
    if (net_conn->taken < net_conn->due || (net_conn->in_flight && (closing || !ops->is_offloaded)))
        return false;
    return !closing || !net_conn->is_open || !ops->holds_back ||
           !ops->holds_back(net_context, net_conn);
}

uint32_t net_find_unflushed(struct net *net, bool closing)
{
    for (struct net_conn *net_conn = net->conns; net_conn; net_conn = net_conn->next)
        if (!is_flushed(&net->net_context, net_conn, closing))
            return net_conn->link.peer;
    return NO_PEER;
}

chorale_status net_check(const struct net *net)
{
    for (const struct net_conn *net_conn = net->conns; net_conn; net_conn = net_conn->next)
        if (net_conn->fails_at_ns)
            return fail(net_conn->status, "%s", net_conn->trouble);
    return CHORALE_OK;
}
