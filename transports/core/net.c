#include "transports/core/net.h"

#include <stdlib.h>

#include "bootstrap/control/control.h"
#include "bootstrap/socket/socket.h"
#include "lib/topology/locality.h"
#include "lib/work_queue.h"
#include "transports/core/net_conn.h"
#include "transports/core/proxy.h"

#define CUT_LOOK_NS (500 * MILLISECOND)

struct network {
    struct fabric fabric;
    size_t queue_length;
    uint32_t most_held_credits;
    atomic_bool is_on_trial;
    uint64_t next_cut_look_ns;
    struct proxy proxy;

    /* Making boxes can stall in CUDA, so neither the control thread nor the proxy does it. */
    struct clerk porter;
    pthread_mutex_t making;
    _Atomic(struct wire *) wires; /* a list, which only grows */
};

static size_t boxes_bytes(const struct fabric *fabric)
{
    return round_up(2 * fabric->box_bytes, fabric->box_memory == MEMORY_LOCAL ? GPU_PAGE_BYTES : 1);
}

static chorale_status make_wire(struct network *network, uint32_t peer)
{
    struct fabric *fabric = &network->fabric;
    const struct device *device = fabric->device;
    struct wire *wire = calloc(1, sizeof *wire + network->queue_length * sizeof *wire->queue);
    if (!wire)
        return fail_memory("a link");
    void *boxes;
    struct memory_visit visit = locality_enter_memory(device->pci_id);
    chorale_status status =
        device->ops->allocate(device, fabric->box_memory, boxes_bytes(fabric), &boxes);
    locality_leave_memory(visit);
    if (status != CHORALE_OK) {
        free(wire);
        return status;
    }
    wire->link = (struct chorale_link){boxes, (char *)boxes + fabric->box_bytes, peer, true, NULL};
    wire->out_fd = wire->in_fd = wire->probe_fd = wire->dma_buf = -1;
    atomic_init(&wire->offered_fd, -1);
    if (fabric->box_memory == MEMORY_LOCAL) /* or else the transport does without */
        device->ops->export_dma_buf(device, boxes, boxes_bytes(fabric), &wire->dma_buf);
    wire->queue_length = network->queue_length;
    wire->next = network->wires;
    fabric->wires[peer] = wire;
    network->wires = wire;
    return CHORALE_OK;
}

chorale_status network_link(struct network *network, uint32_t peer, struct chorale_link *link)
{
    pthread_mutex_lock(&network->making);
    chorale_status status = network->fabric.wires[peer] ? CHORALE_OK : make_wire(network, peer);
    pthread_mutex_unlock(&network->making);
    if (status == CHORALE_OK)
        *link = network->fabric.wires[peer]->link;
    return status;
}

struct caller {
    struct chore chore;
    uint32_t peer;
    int fd;
};

static void turn_away(struct network *network, int fd, chorale_status status)
{
    if (!network->is_on_trial)
        job_fail(network->fabric.job, status);
    fd_close(&fd);
}

static void seat_caller(void *context, struct chore *chore) /* W2 */
{
    struct network *network = context;
    struct caller caller = *(struct caller *)chore;
    free(chore);
    chorale_status status = network_link(network, caller.peer, &(struct chorale_link){0});
    if (status != CHORALE_OK) {
        turn_away(network, caller.fd, status);
        return;
    }
    fd_close(&(int){atomic_exchange(&network->fabric.wires[caller.peer]->offered_fd, caller.fd)});
    proxy_wake(&network->proxy);
}

static void take_connection(void *context, const struct hello *hello, int fd)
{
    uint32_t peer = hello->from;
    struct network *network = context;
    if (hello->topic == ~fabric_topic(&network->fabric))
        socket_send(fd, "", 1, 0); /* W4 */
    if (hello->topic !=
        fabric_topic(&network->fabric)) { /* that, or left over from a failed trial */
        fd_close(&fd);
        return;
    }
    struct wire *wire = network->fabric.wires[peer];
    if (wire) {
        fd_close(&(int){atomic_exchange(&wire->offered_fd, fd)});
        proxy_wake(&network->proxy);
        return;
    }
    struct caller *caller = malloc(sizeof *caller);
    if (caller)
        *caller = (struct caller){.peer = peer, .fd = fd};
    chorale_status status =
        caller ? clerk_post(&network->porter, &caller->chore) : fail_memory("a link");
    if (status != CHORALE_OK) {
        free(caller);
        turn_away(network, fd, status);
    }
}

chorale_status network_open(const struct transport *transport, struct job *job,
                            const struct device *device, const struct carriage *carriage,
                            const struct link_needs *needs, struct network **out)
{
    struct network *network = *out = calloc(1, sizeof *network);
    if (!network)
        return fail_memory("the network");
    network->fabric =
        (struct fabric){.transport = transport,
                        .job = job,
                        .device = device,
                        .carriage = carriage,
                        .box_bytes = needs->box_bytes,
                        .purpose = needs->is_for_channels ? PURPOSE_TIE : PURPOSE_LINK,
                        .may_use_gpu_memory = !needs->is_for_channels && device_is_gpu(device),
                        .wires = calloc(job->size, sizeof *network->fabric.wires),
                        .box_memory = MEMORY_HOST};
    /* For each slot, one frame of data going out and one credit. */
    for (network->queue_length = 1; network->queue_length < 2 * needs->slots;)
        network->queue_length *= 2;
    /* Every lane keeps over half of its slots in use, and plans need only one. */
    network->most_held_credits = (needs->least_depth - 1) / 2;
    network->is_on_trial = true;
    pthread_mutex_init(&network->making, NULL);
    clerk_init("chorale-porter", seat_caller, network, &network->porter);
    proxy_init(network, device, &network->proxy);
    chorale_status status = network->fabric.wires ? transport->posted->open(&network->fabric)
                                                  : fail_memory("the network");
    if (status == CHORALE_OK && !needs->is_for_channels)
        status = proxy_start(&network->proxy);
    if (status == CHORALE_OK)
        control_set_taker(job->control, network->fabric.purpose, take_connection, network);
    return status;
}

void network_pass_trial(struct network *network)
{
    network->is_on_trial = false;
}

void network_close(struct network *network)
{
    if (!network)
        return;
    struct fabric *fabric = &network->fabric;
    control_set_taker(fabric->job->control, fabric->purpose, NULL, NULL);
    clerk_close(&network->porter);
    proxy_close(&network->proxy);
    for (struct wire *wire = network->wires; wire; wire = wire->next)
        wire_close(fabric, wire);
    if (fabric->state)
        fabric->transport->posted->close(fabric);
    for (struct wire *wire = network->wires, *next; wire; wire = next) {
        next = wire->next;
        if (!fabric->boxes_are_in_use)
            fabric->device->ops->release(fabric->device, fabric->box_memory, boxes_bytes(fabric),
                                         wire->link.inbox);
        free(wire);
    }
    free(fabric->wires);
    free(network);
}

const char *network_route(const struct network *network)
{
    return network->fabric.route;
}

chorale_status network_open_fifo(struct network *network, uint64_t first_ticket,
                                 struct chorale_fifo *fifo)
{
    return proxy_open_fifo(&network->proxy, first_ticket, fifo);
}

void network_hold(struct network *network)
{
    proxy_relieve(&network->proxy);
}

void network_release(struct network *network)
{
    proxy_resume(&network->proxy, true);
}

void network_set_aside(struct network *network)
{
    proxy_resume(&network->proxy, false);
}

void network_post(struct network *network, const struct chorale_notice *notice)
{
    struct wire *wire = network->fabric.wires[notice->posted_to];
    wire->queue[wire->posted++ & (wire->queue_length - 1)] =
        (struct frame){(uint64_t)((char *)notice->semaphore - wire->link.outbox), notice->value,
                       notice->bytes, network->fabric.job->rank};
    /* A credit that rides with data costs no message of its own. */
    if (notice->bytes ||
        wire->posted - max_u64(wire->due, wire->taken) > network->most_held_credits)
        wire->due = wire->posted;
}

static void post(void *network, const struct chorale_notice *notice)
{
    network_post(network, notice);
}

static void divert(void *context, const struct chorale_diversion *diversion)
{
    struct network *network = context;
    struct wire *wire = network->fabric.wires[diversion->peer];
    wire->diversions[wire->diversion_count++] = *diversion;
}

struct chorale_poster network_poster(struct network *network)
{
    return (struct chorale_poster){post, network,
                                   network->fabric.transport->posted->diverts ? divert : NULL};
}

static bool has_work(const struct wire *wire)
{
    return wire->taken < wire->due || wire->in_flight;
}

bool network_progress(struct network *network)
{
    struct fabric *fabric = &network->fabric;
    const struct posted_ops *ops = fabric->transport->posted;
    bool moved = proxy_drain_fifo(&network->proxy);
    bool looks_for_cuts = clock_ns() >= network->next_cut_look_ns;
    if (looks_for_cuts)
        network->next_cut_look_ns = deadline_after(CUT_LOOK_NS);
    for (struct wire *wire = network->wires; wire; wire = wire->next) {
        if (looks_for_cuts || wire->peer == PEER_PROBED)
            wire_look(fabric, wire);
        if (!wire->is_open && !wire->fails_at_ns)
            moved |= wire_set_up(fabric, wire);
        if ((!wire->is_open || has_work(wire)) && wire_watch(fabric, wire) && !network->is_on_trial)
            fault_raise(&fabric->job->fault, wire->status, "%s", wire->trouble);
        if (wire->is_open && has_work(wire))
            moved |= ops->send(fabric, wire);
    }
    return ops->receive(fabric) || moved;
}

static bool is_flushed(struct fabric *fabric, struct wire *wire, bool closing)
{
    const struct posted_ops *ops = fabric->transport->posted;
    /* What was sent last may have been lost to a reset. */
    if (closing && wire->is_open) {
        wire->next_look_ns = 0;
        wire_watch(fabric, wire);
    }
    if (wire->fails_at_ns)
        return wire->is_finished && wire->taken == wire->posted;
    if (wire->taken < wire->due || (wire->in_flight && (closing || !ops->is_offloaded)))
        return false;
    return !closing || !wire->is_open || !ops->holds_back || !ops->holds_back(fabric, wire);
}

uint32_t network_find_unflushed(struct network *network, bool closing)
{
    for (struct wire *wire = network->wires; wire; wire = wire->next)
        if (!is_flushed(&network->fabric, wire, closing))
            return wire->link.peer;
    return NO_PEER;
}

chorale_status network_check(const struct network *network)
{
    for (const struct wire *wire = network->wires; wire; wire = wire->next)
        if (wire->fails_at_ns)
            return fail(wire->status, "%s", wire->trouble);
    return CHORALE_OK;
}
