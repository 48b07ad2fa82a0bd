/* Sends and receives, alone and in groups. */
#include <stdlib.h>

#include "test/ranks/cases.h"

static void add_transfer(enum call_kind kind, int peer, size_t bytes)
{
    batch_add((struct call){.kind = kind, .type = CHORALE_UINT8, .peer = peer, .count = bytes});
}

/* Neighbouring values of `choice` give sizes far apart, and one in six gives 0. */
static size_t mixed_bytes(int choice, size_t max_bytes)
{
    const size_t sizes[] = {1, max_bytes + 5, 0, 4 * KIB + 1, 100, max_bytes / 8 + 3};
    return sizes[choice % LENGTH(sizes)];
}

static void ring_is_exact_at_every_size(struct team *team)
{
    run_at_boundaries(team, (struct call){.kind = RING, .type = CHORALE_UINT8}, team->max_bytes);
}

static void ring_needs_only_element_alignment(struct team *team)
{
    struct call call = {.kind = RING, .type = CHORALE_UINT8, .stagger = 1};
    run_at_boundaries(team, call, team->max_bytes / 4);
    call.type = CHORALE_FLOAT32;
    run_at_boundaries(team, call, team->max_bytes / 4);
}

static void transfers_match_by_bytes_not_by_type(struct team *team)
{
    struct counts counts = counts_of_protocols(CHORALE_FLOAT64, team->max_bytes);
    for (int i = 0; i < counts.length; i++) {
        batch_begin_group();
        batch_add((struct call){.kind = SEND,
                                .type = CHORALE_FLOAT64,
                                .peer = team_neighbour(team, 1),
                                .count = counts.values[i]});
        add_transfer(RECV, team_neighbour(team, -1), counts.values[i] * sizeof(double));
        batch_end_group();
    }
    batch_run();
}

static void group_joins_all_pairs(struct team *team)
{
    struct counts counts = counts_of_protocols(CHORALE_UINT8, 2 * team->max_bytes / team->size);
    for (int i = 0; i < counts.length; i++) {
        batch_begin_group();
        for (int peer = 0; peer < team->size; peer++) {
            add_transfer(SEND, peer, counts.values[i]);
            add_transfer(RECV, peer, counts.values[i]);
        }
        batch_end_group();
    }
    batch_run();
}

/* All sends come first and in another order on each rank, which deadlocks if they take turns. */
static void group_joins_all_pairs_with_mixed_sizes(struct team *team)
{
    size_t max_bytes = team->max_bytes / 4;
    for (int round = 0; round < 3; round++) {
        batch_begin_group();
        for (int distance = 0; distance < team->size; distance++) {
            int to = team_neighbour(team, distance);
            add_transfer(SEND, to, mixed_bytes(round + team->rank + 5 * to, max_bytes));
        }
        for (int from = team->size - 1; from >= 0; from--)
            add_transfer(RECV, from, mixed_bytes(round + from + 5 * team->rank, max_bytes));
        batch_end_group();
    }
    batch_run();
}

static void add_series(enum call_kind kind, int peer, size_t max_bytes)
{
    for (int i = 0; i < 14; i++)
        add_transfer(kind, peer, mixed_bytes(i, max_bytes));
}

static void group_keeps_the_order_to_one_peer(struct team *team)
{
    batch_begin_group();
    add_series(SEND, team_neighbour(team, 1), team->max_bytes / 4);
    add_series(RECV, team_neighbour(team, -1), team->max_bytes / 4);
    batch_end_group();
    batch_run();
}

static void group_sends_to_self(struct team *team)
{
    batch_begin_group();
    add_series(RECV, team->rank, team->max_bytes / 4);
    add_series(SEND, team->rank, team->max_bytes / 4);
    batch_end_group();
    batch_run();
}

/* Any ranks in between make no call at all. */
static void ungrouped_transfers_need_only_their_two_ranks(struct team *team)
{
    int last = team->size - 1;
    struct counts counts = counts_at_boundaries(team, CHORALE_UINT8, team->max_bytes / 2);
    for (int i = 0; i < counts.length && (team->rank == 0 || team->rank == last); i++) {
        add_transfer(team->rank == 0 ? SEND : RECV, last - team->rank, counts.values[i]);
        add_transfer(team->rank == 0 ? RECV : SEND, last - team->rank, counts.values[i]);
    }
    batch_run();
}

static void transfers_match_however_each_end_groups_them(struct team *team)
{
    for (int grouper = 0; grouper < 2 && team->rank < 2; grouper++) {
        if (team->rank == grouper)
            batch_begin_group();
        add_series(team->rank == 0 ? SEND : RECV, 1 - team->rank, team->max_bytes / 4);
        if (team->rank == grouper)
            batch_end_group();
    }
    batch_run();
}

/* Nothing comes back to hold the sender up, except the protocol's own credits. */
static void late_receiver_loses_nothing(struct team *team)
{
    for (int i = 0; i < 200 && i < 2 * team->rounds && team->rank < 2; i++)
        batch_add((struct call){.kind = team->rank == 0 ? SEND : RECV,
                                .type = CHORALE_UINT32,
                                .peer = 1 - team->rank,
                                .count = 1 + i % 5 * 100,
                                .delay_s = team->rank == 1 && i % 50 == 0 ? 0.005 : 0});
    batch_run();
}

static void group_mixes_transfers_and_collectives(struct team *team)
{
    struct counts counts = counts_of_protocols(CHORALE_FLOAT32, team->max_bytes / 4);
    for (int i = 0; i < counts.length; i++) {
        struct call call = {.type = CHORALE_FLOAT32, .count = counts.values[i]};
        batch_begin_group();
        add_transfer(SEND, team_neighbour(team, 1), call.count * sizeof(float));
        for (int kind = 0; kind < SYMMETRIC_KINDS; kind++) {
            call.kind = kind;
            batch_add(call_divided(call, team->size));
        }
        add_transfer(RECV, team_neighbour(team, -1), call.count * sizeof(float));
        batch_end_group();
    }
    batch_run();
}

static void group_holds_two_communicators(struct team *team)
{
    chorale_config config = team_config(team);
    if (!team_connect(team, &config, 1))
        return;
    struct counts counts = counts_of_protocols(CHORALE_INT32, team->max_bytes / 4);
    for (int i = 0; i < counts.length; i++) {
        batch_begin_group();
        for (int kind = 0; kind < SYMMETRIC_KINDS; kind++)
            for (int comm = 0; comm < COMMS; comm++)
                batch_add(call_divided((struct call){.kind = kind,
                                                     .type = CHORALE_INT32,
                                                     .count = counts.values[i],
                                                     .comm = comm},
                                       team->size));
        batch_end_group();
    }
    batch_run();
}

/* Two rounds, so that the second starts in the middle of the slots, after a large transfer. */
static void small_sends_go_ahead_of_their_receives(struct team *team)
{
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 2 * 64; i++)
            batch_add((struct call){.kind = i < 64 ? SEND : RECV,
                                    .type = CHORALE_UINT8,
                                    .peer = team_neighbour(team, i < 64 ? 1 : -1),
                                    .count = i % 2 ? 1024 : i % 64 * 7});
        batch_add((struct call){.kind = RING, .type = CHORALE_UINT8, .count = 70001});
    }
    batch_run();
}

/* Each piece is two numbers, the first of which identifies the sender and the piece. */
static void group_takes_any_number_of_transfers(struct team *team)
{
    const int pieces = team->light ? 1200 : 50000;
    size_t bytes = pieces * 2 * sizeof(int);
    int(*host)[2] = calloc(2, bytes), (*in)[2] = (void *)batch_scratch(), (*out)[2] = in + pieces;
    if (!host)
        die("out of memory");
    for (int i = 0; i < pieces; i++)
        host[i][0] = i * team->size + team->rank + 1;
    team->device->copy_now(in, host, 2 * bytes);
    chorale_stream stream = team->device->streams[0];
    bool ok = team_is_ok(team) && EXPECT_OK(chorale_group_begin());
    for (int i = 0; i < pieces && ok; i++) {
        EXPECT_OK(chorale_recv(out + i, 2, CHORALE_INT32, team_neighbour(team, -i), team->comms[0],
                               stream));
        EXPECT_OK(chorale_send(in + i, 2, CHORALE_INT32, team_neighbour(team, i), team->comms[0],
                               stream));
    }
    if (ok && EXPECT_OK(chorale_group_end()) && EXPECT_OK(team_wait(team)))
        team->device->copy_now(host, out, bytes);
    for (int i = 0; i < pieces && ok && !case_failed(); i++)
        expect(host[i][0] == i * team->size + team_neighbour(team, -i) + 1, "piece %d is %d", i,
               host[i][0]);
    free(host);
}

const struct rank_case transfer_cases[] = {
    CASE(ring_is_exact_at_every_size, DATA, 1),
    CASE(ring_needs_only_element_alignment, DATA, 1),
    CASE(transfers_match_by_bytes_not_by_type, DATA, 1),
    CASE(group_joins_all_pairs, DATA, 2),
    CASE(group_joins_all_pairs_with_mixed_sizes, DATA, 2),
    CASE(group_keeps_the_order_to_one_peer, DATA, 2),
    CASE(group_sends_to_self, DATA, 1),
    CASE(ungrouped_transfers_need_only_their_two_ranks, DATA, 2),
    CASE(transfers_match_however_each_end_groups_them, DATA, 2),
    CASE(late_receiver_loses_nothing, DATA, 2),
    CASE(small_sends_go_ahead_of_their_receives, DATA, 2),
    CASE(group_takes_any_number_of_transfers, INTERFACE, 1),
    CASE(group_mixes_transfers_and_collectives, DATA, 1),
    CASE(group_holds_two_communicators, DATA, 1),
    {0},
};
