#include "perf/simulation/fabric.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "perf/simulation/work_requests.h"

struct travelling_notice {
    struct task task;
    struct model_notice notice;
    struct frame frame;
    double arrival_us;
    uint32_t work_requests; /* for the proxy that has it next */
    bool has_crossed;
};

static void hand_to(struct server *server, struct travelling_notice *travelling)
{
    server_queue(server, &travelling->task);
    server_wake(server);
}

static void publish(const struct model_notice *notice)
{
    struct model_link *far = notice->link->far;
    far->ends[notice->lane_class][!notice->sends].semaphore = notice->value;
    far->owner->model->on_notice(far->owner);
}

static void serve_nvlink_hop(struct task *task)
{
    struct travelling_notice *travelling = (struct travelling_notice *)task;
    engine_wait_until(travelling->arrival_us);
    publish(&travelling->notice);
    free(travelling);
}

/* A frame's offset names its lane end. */
static struct frame frame_of(const struct model_notice *notice)
{
    const struct model_link *link = notice->link;
    struct chorale_lane_head head[2]; /* room for the notice to point into */
    struct chorale_lane lane = {.far = head, .depth = 1, .sends = notice->sends};
    return (struct frame){sizeof(uint64_t) * (2 * notice->lane_class + notice->sends),
                          notice->value, chorale_lane_notice(&lane, notice->bytes).bytes,
                          link->far->conn->link.posted_to};
}

static struct model_notice notice_of(struct model_link *link, const struct frame *frame)
{
    uint32_t end = (uint32_t)(frame->offset / sizeof(uint64_t));
    return (struct model_notice){link, end / 2, frame->bytes, frame->value, end % 2};
}

/* The frames that are due are posted together, so the last one bears all their requests. */
static void post_due_frames(struct model_link *link)
{
    struct net_conn *conn = link->conn;
    uint32_t work_requests = work_requests_to_send(&link->owner->model->cluster, conn);
    for (; conn->taken < conn->due; conn->taken++) {
        struct travelling_notice *travelling = allocate_or_exit(1, sizeof *travelling);
        travelling->frame = *net_conn_peek(conn, 0);
        travelling->notice = notice_of(link, &travelling->frame);
        travelling->work_requests = conn->taken + 1 == conn->due ? work_requests : 0;
        server_queue(&link->owner->proxy, &travelling->task);
    }
    server_wake(&link->owner->proxy);
}

/* A hop's time includes that of a lone frame's requests, so they only delay the frames behind. */
static void serve_proxy(struct task *task)
{
    struct travelling_notice *travelling = (struct travelling_notice *)task;
    struct model_link *link = travelling->notice.link;
    double busy_until_us =
        engine_now_us() + link->owner->model->machine.post_us * travelling->work_requests;
    if (travelling->has_crossed) {
        const struct net_conn *conn = net_accept_frame(&link->far->owner->net, &travelling->frame);
        assert(conn == link->far->conn);
        (void)conn;
        post_due_frames(link->far);
        publish(&travelling->notice);
        free(travelling);
    } else {
        hand_to(&link->queue_pair, travelling);
    }
    engine_wait_until(busy_until_us);
}

static void serve_queue_pair(struct task *task)
{
    struct travelling_notice *travelling = (struct travelling_notice *)task;
    const struct model_link *link = travelling->notice.link;
    struct model *model = link->owner->model;
    struct flow flow = {link->from_port, link->to_port,
                        sizeof(struct frame) + travelling->frame.bytes};
    if (!link->takes_turns) {
        engine_wait_for_flows(&flow, 1);
    } else if (travelling->frame.bytes) {
        double *free_us = &link->owner->nic_free_us;
        *free_us =
            fmax(*free_us, engine_now_us()) + (double)flow.bytes / model->machine.nic_gb_s / 1e3;
        engine_wait_until(*free_us);
    }
    travelling->arrival_us = engine_now_us() + model->machine.network_hop_us;
    hand_to(&model->network_hop, travelling);
}

static void serve_network_hop(struct task *task)
{
    struct travelling_notice *travelling = (struct travelling_notice *)task;
    engine_wait_until(travelling->arrival_us);
    const struct model_link *far = travelling->notice.link->far;
    struct model_rank *receiver = far->owner;
    travelling->has_crossed = true;
    travelling->work_requests = work_requests_to_receive(&receiver->model->cluster, far->conn);
    hand_to(&receiver->proxy, travelling);
}

void fabric_send(struct model_notice notice)
{
    struct model_link *link = notice.link;
    struct model *model = link->owner->model;
    if (link->medium == OWN_MEMORY) {
        publish(&notice);
    } else if (link->medium == NETWORK) {
        net_conn_post(&link->owner->net, link->conn, frame_of(&notice));
        post_due_frames(link);
    } else {
        struct travelling_notice *travelling = allocate_or_exit(1, sizeof *travelling);
        travelling->notice = notice;
        travelling->arrival_us = engine_now_us() + model->machine.nvlink_hop_us;
        hand_to(&model->nvlink_hop, travelling);
    }
}

static void open_conn(uint32_t peer, struct model_link *link)
{
    struct model_rank *rank = link->owner;
    const struct net_box_needs *needs = &rank->model->cluster.layout.net.boxes[rank->call.kind];
    size_t queue_length = net_queue_length(needs);
    struct net_conn *conn = allocate_or_exit(1, sizeof *conn + queue_length * sizeof *conn->queue);
    conn->link.posted_to = net_link_number(peer, rank->call.kind);
    conn->box_bytes = needs->bytes;
    conn->queue_length = queue_length;
    conn->max_held_credits = needs->max_held_credits;
    conn->is_open = conn->is_active = true;
    rank->net.conns[conn->link.posted_to] = link->conn = conn;
    server_init(serve_queue_pair, &link->queue_pair);
}

static uint32_t count_remote_members(const struct rank_call *call, const struct side *side)
{
    uint32_t count = 0;
    for (uint32_t member = 0; member < side->count; member++)
        count += link_is_network(call, link_number(call, side_member(side, member).entry));
    return count;
}

/* A peer that is not simulated gets the same from all `senders` of its team at the same time, so
 * each has that share of its NIC. In an exchange it gets data as fast as this rank sends, so the
 * thousands of pieces take turns on this rank's NIC, and need no solving. */
static void choose_ports(uint32_t peer, uint32_t senders, struct model_link *link)
{
    const struct model *model = link->owner->model;
    link->from_port = link->owner->nic_port;
    if (peer < model->rank_count)
        link->to_port = model->ranks[peer].nic_port;
    else if (link->owner->call.plan.is_exchange)
        link->takes_turns = true;
    else
        link->to_port = engine_add_port(model->machine.nic_gb_s / senders);
}

static void open_side(struct model_rank *rank, const struct side *side, bool sends)
{
    const struct rank_call *call = &rank->call;
    uint32_t senders = count_remote_members(call, side);
    for (uint32_t member = 0; member < side->count; member++) {
        struct move_end end = side_member(side, member);
        if (end.kind != END_LANE)
            continue;
        uint32_t number = link_number(call, end.entry);
        struct model_link *link = rank->links[number];
        if (!link) {
            link = rank->links[number] = allocate_or_exit(1, sizeof *link);
            link->owner = rank;
            link->medium = call->planner.rank_table.ranks[number] == call->rank ? OWN_MEMORY
                           : link_is_network(call, number)                      ? NETWORK
                                                                                : NVLINK;
        }
        if (link->medium == NETWORK && !link->conn) {
            open_conn(number, link);
            choose_ports(number, senders, link);
        }
        link->ends[side->lane_class][sends].depth = side_lanes(call, side, number)->depth;
    }
}

static void open_rank(struct model_rank *rank)
{
    const struct job *job = &rank->model->cluster.job;
    const struct plan *plan = &rank->call.plan;
    rank->links = allocate_or_exit(rank->call.planner.rank_table.entry_count, sizeof *rank->links);
    rank->net.job = (struct job *)job;
    rank->net.conns = allocate_or_exit(net_link_number(job->size, 0), sizeof *rank->net.conns);
    server_init(serve_proxy, &rank->proxy);
    for (uint32_t i = 0; i < plan->step_count; i++) {
        open_side(rank, &plan->steps[i].from, false);
        open_side(rank, &plan->steps[i].to, true);
    }
}

static bool join_links(const struct model *model, const struct model_rank *rank)
{
    for (uint32_t number = 0; number < rank->call.planner.rank_table.entry_count; number++) {
        struct model_link *link = rank->links[number];
        if (!link)
            continue;
        uint32_t index = number % model->rank_count, block_start = number - index;
        /* An exchange goes round a ring, so the mirror image of a later node is an earlier one. */
        uint32_t node_start = block_start - block_start % model->cluster.shape.node_ranks;
        if (rank->call.plan.is_exchange && node_start)
            block_start += model->cluster.job.size - 2 * node_start;
        link->far = link->medium == OWN_MEMORY
                        ? link
                        : model->ranks[index].links[block_start + rank->call.rank];
        if (!link->far)
            return false;
    }
    return true;
}

bool fabric_build(struct model *model)
{
    struct model_rank *ranks = model->ranks, *end = ranks + model->rank_count;
    server_init(serve_nvlink_hop, &model->nvlink_hop);
    server_init(serve_network_hop, &model->network_hop);
    for (struct model_rank *rank = ranks; rank < end; rank++) {
        rank->nvlink_port = engine_add_port(model->machine.nvlink_gb_s);
        rank->nic_port = engine_add_port(model->machine.nic_gb_s);
    }
    for (struct model_rank *rank = ranks; rank < end; rank++)
        open_rank(rank);
    bool is_joined = true;
    for (struct model_rank *rank = ranks; rank < end; rank++)
        is_joined &= join_links(model, rank);
    return is_joined;
}
