/* What the ib transport does when a rail fails, and what it asks of the verbs. The cases change the
 * fabric of test/rails_test.sh, where rank N has the ports nNr0 and nNr1. What Soft-RoCE cannot do
 * is put into the table of verbs. */
#include "test/conformance/fixture.h"

#ifndef CHORALE_WITH_IB
const struct transport_case rail_cases[] = {{0}};
#else
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/log.h"
#include "test/harness/clock.h"
#include "transports/core/net_state.h"
#include "transports/ib/loopback.h"

/* ---- The fabric, the log, and the transport's state ---- */

/* Rank 0 makes the change, and no rank waits for it. */
static void change_fabric(const char *change)
{
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char command[256] = "";
    text_append(command, sizeof command, "ip link set %s", change);
    if (rank == 0)
        expect(system(command) == 0, "%s failed", command); // NOLINT(cert-env33-c)
}

/* The switch drops all that is bound for a port, and the port sees nothing of it. */
#define DROP_INPUT " type bridge_slave learning off flood off fdb_flush"
#define PASS_INPUT " type bridge_slave learning on flood on"

static struct rail_set *rails_of(const struct fixture *fixture)
{
    return fixture->links.net->ctx.state;
}

/* Needs the network's lock. */
static struct ib_conn *conn_of(const struct fixture *fixture)
{
    return fixture->links.net->ctx.conns[net_link_number(fixture->next, fixture->kind)]->state;
}

static int log_fd = -1;
static struct verbs real_verbs;

static void prepare(const char *timeout, const char *retries)
{
    if (log_fd < 0) {
        char path[64] = "";
        text_append(path, sizeof path, "/proc/self/fd/%d", log_fd = memfd_create("log", 0));
        setenv("CHORALE_LOG_FILE", path, 1);
        setenv("CHORALE_LOG", "warn", 1);
        EXPECT_OK(verbs_load());
        real_verbs = verbs;
    }
    verbs = real_verbs;
    expect(ftruncate(log_fd, 0) == 0, "the log cannot be emptied");
    setenv("CHORALE_TIMEOUT", "30", 1);
    setenv("CHORALE_IB_TIMEOUT", timeout, 1);
    setenv("CHORALE_IB_RETRIES", retries, 1);
}

/* No case lasts as long as these retries, so only an event can end a wait. */
static void retry_for_long(void)
{
    prepare("30s", "6");
}

static void retry_briefly(void)
{
    prepare("60ms", "6");
}

static void retry_for_ever(void)
{
    prepare("30ms", "7");
}

/* Collective. All ranks together must have given one warning with these words, or none for "". */
static void expect_warning(struct fixture *fixture, const char *words, const char *more_words)
{
    fixture_flush(fixture);
    wait_for_ranks(MPI_COMM_WORLD);
    char text[4 * KIB] = "";
    int own = 0, count;
    expect(pread(log_fd, text, sizeof text - 1, 0) >= 0, "the log cannot be read");
    for (const char *at = text; (at = strstr(at, "chorale warning")); at++)
        own++;
    MPI_Allreduce(&own, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect(count == (*words != 0) && (!own || (strstr(text, words) && strstr(text, more_words))),
           "there were %d warnings, and this rank's log is: %s", count, text);
}

/* ---- A lane each way, whose slots are used again and again ---- */

/* An odd number of them are large, so that each of those moves between the rails. */
static const uint32_t slot_bytes[] = {40, 9000, SMALL_PIECE_BYTES, SMALL_PIECE_BYTES + 1, 1, 5000};
#define DEPTH LENGTH(slot_bytes)
#define CREDIT_OFFSET (DEPTH * 16 * KIB)

static struct piece piece_at(uint64_t index)
{
    return (struct piece){index % DEPTH * 16 * KIB, index + 1, slot_bytes[index % DEPTH]};
}

static void expect_all_signals(struct fixture *fixture, uint64_t laps)
{
    for (uint64_t index = (laps - 1) * DEPTH; index < laps * DEPTH; index++) {
        uint64_t value = fixture_read(fixture, fixture->next, piece_at(index).offset);
        if (expect(value == index + 1, "signal %ju is now %ju", (uintmax_t)index + 1,
                   (uintmax_t)value))
            fixture_expect(fixture, fixture->next, piece_at(index));
    }
}

/* Returns once the peer has drained all. */
static void stream(struct fixture *fixture, uint64_t first_lap, uint64_t end_lap)
{
    uint32_t peer = fixture->next;
    uint64_t sent = first_lap * DEPTH, received = sent, freed = sent, end = end_lap * DEPTH;
    for (double start_s = now_s();
         (freed < end || received < end) && fixture_may_wait(fixture, start_s, "a piece");) {
        for (; sent < end && sent - freed < DEPTH; sent++)
            fixture_put(fixture, peer, piece_at(sent));
        uint64_t credit = fixture_read(fixture, peer, CREDIT_OFFSET);
        expect(credit >= freed, "credit %ju came after %ju", (uintmax_t)credit, (uintmax_t)freed);
        freed = credit;
        for (; received < end; received++) {
            uint64_t value = fixture_read(fixture, peer, piece_at(received).offset);
            if (value != received + 1) {
                expect(value == (received < DEPTH ? 0 : received + 1 - DEPTH),
                       "signal %ju came in place of %ju", (uintmax_t)value,
                       (uintmax_t)received + 1);
                break;
            }
            fixture_expect(fixture, peer, piece_at(received));
            fixture_put(fixture, peer, (struct piece){CREDIT_OFFSET, received + 1, 0});
        }
    }
}

/* Streams until both rails carry frames. */
#define WARM_LAPS 2
#define END_LAPS 8

static void warm_up(struct fixture *fixture)
{
    stream(fixture, 0, WARM_LAPS);
    uint32_t tried_count = 0;
    for (double start_s = now_s();
         tried_count < 2 && fixture_may_wait(fixture, start_s, "the second rail");) {
        net_lock(fixture->links.net);
        net_progress(fixture->links.net);
        tried_count = conn_of(fixture)->tried_count;
        net_unlock(fixture->links.net);
    }
    fixture_flush(fixture);
    wait_for_ranks(MPI_COMM_WORLD);
}

static void finish_stream(struct fixture *fixture)
{
    stream(fixture, WARM_LAPS, END_LAPS);
    fixture_flush(fixture);
    wait_for_ranks(MPI_COMM_WORLD);
    expect_all_signals(fixture, END_LAPS);
}

/* The rail that has the credits of rank 0. */
static uint32_t first_rail(const struct fixture *fixture)
{
    net_lock(fixture->links.net);
    int rail = fixture->rank == 0 && !case_failed() ? conn_of(fixture)->order[0] : 0;
    net_unlock(fixture->links.net);
    return (uint32_t)max_of_ranks(MPI_COMM_WORLD, rail);
}

static void use_a_new_link(struct fixture *fixture)
{
    fixture->kind = 1;
    stream(fixture, 0, WARM_LAPS);
}

/* ---- Cases ---- */

/* Rank 0's frames arrive and their slots are used again, while it takes them for lost. */
static void lose_acknowledgements(struct fixture *fixture, bool on_first_rail, const char *cause)
{
    warm_up(fixture);
    uint32_t rail = first_rail(fixture) ^ !on_first_rail;
    change_fabric(rail ? "sw-n0r1" DROP_INPUT : "sw-n0r0" DROP_INPUT);
    wait_for_ranks(MPI_COMM_WORLD);
    finish_stream(fixture);
    expect_warning(fixture, rail ? "n0r1:1" : "n0r0:1", cause);
    use_a_new_link(fixture);
    fixture_flush(fixture);
    wait_for_ranks(MPI_COMM_WORLD);
    change_fabric(rail ? "sw-n0r1" PASS_INPUT : "sw-n0r0" PASS_INPUT);
}

static void lost_acknowledgements_of_credits_repeat_nothing(struct fixture *fixture)
{
    lose_acknowledgements(fixture, true, "retry counter exceeded");
}

static void lost_acknowledgements_of_data_repeat_nothing(struct fixture *fixture)
{
    lose_acknowledgements(fixture, false, "retry counter exceeded");
}

static void a_device_that_retries_for_ever_meets_the_deadline(struct fixture *fixture)
{
    lose_acknowledgements(fixture, true, "no acknowledgement for");
}

static void await_port_up(struct fixture *fixture)
{
    bool is_down = fixture->rank == 1;
    for (double start_s = now_s(); is_down && fixture_may_wait(fixture, start_s, "an event");) {
        net_lock(fixture->links.net);
        net_progress(fixture->links.net);
        is_down = rails_of(fixture)->rails[0].is_down;
        net_unlock(fixture->links.net);
    }
}

/* The port is local to rank 1, and remote to rank 0. */
static void a_port_that_goes_down_is_left_by_old_and_new_links(struct fixture *fixture)
{
    warm_up(fixture);
    change_fabric("sw-n1r0 down");
    finish_stream(fixture);
    use_a_new_link(fixture);
    expect_warning(fixture, "n1r0:1", "the port has gone down");
    change_fabric("sw-n1r0 up");
    await_port_up(fixture);
}

/* Start-up is to find the rail without the long retries. */
static void cut_a_rail(void)
{
    retry_for_long();
    setenv("CHORALE_TIMEOUT", "8", 1);
    change_fabric("sw-n1r0" DROP_INPUT);
}

/* A second network has no self-test, as in a split. */
static void a_rail_that_is_cut_at_start_up_is_left(struct fixture *fixture)
{
    struct links *links = &fixture->links;
    net_close(links->net);
    EXPECT_OK(net_open(fixture->transport, links->job, links->device, links->carrier_ref,
                       &links->needs, &links->net));
    wait_for_ranks(MPI_COMM_WORLD);
    stream(fixture, 0, END_LAPS);
    net_lock(links->net);
    expect(!case_failed() && !conn_of(fixture)->qps[0].qp, "a new link has tried the rail again");
    net_unlock(links->net);
    expect_warning(fixture, "n1r0:1", "retry counter exceeded");
    change_fabric("sw-n1r0" PASS_INPUT);
}

static void the_last_rail_fails_the_job_naming_the_peer(struct fixture *fixture)
{
    warm_up(fixture);
    change_fabric("sw-n1r0" DROP_INPUT " && ip link set sw-n1r1" DROP_INPUT);
    if (fixture->rank == 0) {
        fixture_put(fixture, 1, piece_at(0));
        links_flush(&fixture->links, NEVER);
        if (expect_status(fault_report(&fixture->job.fault), CHORALE_ERR_PEER, "sending"))
            expect(error_mentions_rank(1) && error_mentions("n1r0:1") && error_mentions("n1r1:1"),
                   "the error is: %s", chorale_last_error());
    }
    wait_for_ranks(MPI_COMM_WORLD);
    fixture_close(fixture);
    change_fabric("sw-n1r0" PASS_INPUT " && ip link set sw-n1r1" PASS_INPUT);
}

/* Guarded by the network's lock. */
static struct ibv_context *event_source;
static struct ibv_async_event mock_event;

static int get_mock_event(struct ibv_context *context, struct ibv_async_event *event)
{
    if (context != event_source)
        return -1;
    *event = mock_event;
    event_source = NULL;
    return 0;
}

static void ack_mock_event(struct ibv_async_event *event)
{
    (void)event;
}

static void mock_events(void)
{
    retry_for_long();
    verbs.ibv_get_async_event = get_mock_event;
    verbs.ibv_ack_async_event = ack_mock_event;
}

static void survive_event(struct fixture *fixture, enum ibv_event_type type)
{
    warm_up(fixture);
    net_lock(fixture->links.net);
    if (fixture->rank == 0 && !case_failed()) {
        mock_event = (struct ibv_async_event){.element.qp = conn_of(fixture)->qps[0].qp, type};
        event_source = rails_of(fixture)->rails[0].port.context;
    }
    net_unlock(fixture->links.net);
    use_a_new_link(fixture); /* which reads the events at the latest */
    fixture->kind = 0;
    finish_stream(fixture);
    expect_warning(fixture, "n0r0:1", verbs.ibv_event_type_str(type));
}

static void a_fatal_event_of_a_device_is_named(struct fixture *fixture)
{
    survive_event(fixture, IBV_EVENT_DEVICE_FATAL);
}

static void a_fatal_event_of_a_queue_pair_is_named(struct fixture *fixture)
{
    survive_event(fixture, IBV_EVENT_QP_FATAL);
    net_lock(fixture->links.net);
    fixture->kind = SELF_TEST_LINK;
    expect(!case_failed() && qp_is_retired(&conn_of(fixture)->qps[0]),
           "an idle link has kept the rail");
    net_unlock(fixture->links.net);
}

static void loopback_signals_that_failed_are_repeated(struct fixture *fixture)
{
    warm_up(fixture);
    uint32_t rail = first_rail(fixture);
    if (fixture->rank == 1)
        rail_stop_qp(rails_of(fixture)->loopback->rails[rail].qp);
    wait_for_ranks(MPI_COMM_WORLD);
    finish_stream(fixture);
    expect_warning(fixture, rail ? "n1r1:1" : "n1r0:1", "GPU memory");
}

/* One rail's signals land but their completions are lost, and the rail fails after the stream. */
static void loopback_signals_that_landed_move_nothing_back(struct fixture *fixture)
{
    warm_up(fixture);
    uint32_t rail = !first_rail(fixture);
    struct net *net = fixture->links.net;
    struct loopback *loopback = rails_of(fixture)->loopback;
    struct ibv_cq *real = loopback->rails[rail].cq,
                  *empty = verbs.ibv_create_cq(real->context, 1, NULL, NULL, 0);
    net_lock(net);
    loopback->rails[rail].cq = fixture->rank == 1 ? empty : real;
    net_unlock(net);
    finish_stream(fixture);
    net_lock(net);
    loopback->rails[rail].post_error = fixture->rank == 1 ? EIO : 0;
    for (double start_s = now_s();
         loopback->done < loopback->added && fixture_may_wait(fixture, start_s, "a completion");)
        net_progress(net);
    loopback->rails[rail].cq = real;
    net_unlock(net);
    verbs.ibv_destroy_cq(empty);
    expect_all_signals(fixture, END_LAPS);
    expect_warning(fixture, rail ? "n1r1:1" : "n1r0:1", "GPU memory");
}

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static uint32_t request_count;

static int count_requests(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
    for (const struct ibv_send_wr *request = list; request && qp->qp_context;
         request = request->next)
        request_count++;
    return real_post_send(qp, list, bad);
}

static void a_small_piece_and_its_credits_share_a_request(struct fixture *fixture)
{
    warm_up(fixture);
    struct net *net = fixture->links.net;
    struct rail_set *set = rails_of(fixture);
    struct piece piece = {0, 100, SMALL_PIECE_BYTES};
    net_lock(net);
    real_post_send = set->rails->port.context->ops.post_send;
    for (uint32_t i = 0; i < set->rail_count; i++)
        set->rails[i].port.context->ops.post_send = count_requests;
    request_count = 0;
    for (uint64_t value = 101; value <= 102; value++)
        fixture_queue(fixture, fixture->next, (struct piece){CREDIT_OFFSET, value, 0});
    fixture_queue(fixture, fixture->next, piece);
    net_unlock(net);
    fixture_expect(fixture, fixture->next, piece);
    fixture_expect(fixture, fixture->next, (struct piece){CREDIT_OFFSET, 102, 0});
    expect_warning(fixture, "", "");
    expect(request_count == (set->loopback ? 2 : 1), "they took %u requests", request_count);
}

static void a_message_that_lacks_its_bytes_breaks_the_link(struct fixture *fixture)
{
    warm_up(fixture);
    if (fixture->rank == 0 && !case_failed()) {
        struct frame frame = {0, 100, 8, net_link_number(0, 0)};
        struct ibv_sge sge = {(uintptr_t)&frame, sizeof frame, 0};
        struct ibv_send_wr request = {.sg_list = &sge,
                                      .num_sge = 1,
                                      .opcode = IBV_WR_SEND,
                                      .send_flags = IBV_SEND_INLINE},
                           *bad_request;
        net_lock(fixture->links.net);
        expect(ibv_post_send(conn_of(fixture)->qps[0].qp, &request, &bad_request) == 0, "posting");
        net_unlock(fixture->links.net);
    } else {
        chorale_status status = CHORALE_OK;
        for (double start_s = now_s();
             status == CHORALE_OK && fixture_may_wait(fixture, start_s, "the message");) {
            expect(fixture_read(fixture, 0, 0) != 100, "the frame was accepted");
            net_lock(fixture->links.net);
            status = net_check(fixture->links.net);
            net_unlock(fixture->links.net);
        }
        expect_mention("broken message");
    }
    wait_for_ranks(MPI_COMM_WORLD);
    fixture_close(fixture);
}

#define MOCK_VENDOR 0x123456
static _Atomic uint32_t offered_options, set_options, set_count;

static int query_mock_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    (void)qp;
    *ece = (struct ibv_ece){.vendor_id = MOCK_VENDOR, .options = offered_options};
    return 0;
}

static int set_mock_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    set_options = ece->options;
    set_count++;
    return ece->vendor_id == MOCK_VENDOR && qp->state == IBV_QPS_INIT ? 0 : EINVAL;
}

static void mock_ece(void)
{
    retry_for_long();
    offered_options = 5;
    verbs.ibv_query_ece = query_mock_ece;
    verbs.ibv_set_ece = set_mock_ece;
}

static void ece_options_are_set_if_both_ends_offer_them(struct fixture *fixture)
{
    expect(set_options == 5, "with equal offers the options are %u", set_options);
    offered_options = 6 + fixture->rank;
    set_count = 0;
    wait_for_ranks(MPI_COMM_WORLD);
    warm_up(fixture);
    expect(set_count == 2 && !set_options, "with different offers %u queue pairs got options %u",
           set_count, set_options);
}

const struct transport_case rail_cases[] = {
    CASE(lost_acknowledgements_of_credits_repeat_nothing, .prepare = retry_briefly),
    CASE(lost_acknowledgements_of_data_repeat_nothing, .prepare = retry_briefly),
    CASE(a_device_that_retries_for_ever_meets_the_deadline, .prepare = retry_for_ever),
    CASE(a_port_that_goes_down_is_left_by_old_and_new_links, .prepare = retry_for_long),
    CASE(a_rail_that_is_cut_at_start_up_is_left, .prepare = cut_a_rail),
    CASE(the_last_rail_fails_the_job_naming_the_peer, .prepare = retry_briefly),
    CASE(a_fatal_event_of_a_device_is_named, .prepare = mock_events),
    CASE(a_fatal_event_of_a_queue_pair_is_named, .prepare = mock_events),
    CASE(loopback_signals_that_failed_are_repeated, .prepare = retry_for_long),
    CASE(loopback_signals_that_landed_move_nothing_back, .prepare = retry_for_long),
    CASE(a_small_piece_and_its_credits_share_a_request, .prepare = retry_for_long),
    CASE(a_message_that_lacks_its_bytes_breaks_the_link, .prepare = retry_for_long),
    CASE(ece_options_are_set_if_both_ends_offer_them, .prepare = mock_ece),
    {0},
};
#endif
