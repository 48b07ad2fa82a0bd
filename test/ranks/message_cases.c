/* The application's own set-up messages: chorale_bootstrap_send, _recv and _allgather. */
#include <stdlib.h>
#include <string.h>

#include "test/harness/clock.h"
#include "test/ranks/refusal.h"

/* More than the sockets hold. */
#define LARGE_WORDS (3 * MIB + 1)

static uint32_t word_of(int rank, int tag, size_t index)
{
    return (uint32_t)index * 2654435761u + (uint32_t)(rank * 100 + tag);
}

static void send_words(const struct team *team, int peer, int tag, int seed, size_t count,
                       uint32_t *words)
{
    for (size_t i = 0; i < count; i++)
        words[i] = word_of(team->rank, seed, i);
    EXPECT_OK(chorale_bootstrap_send(words, count * sizeof *words, peer, tag, team->comms[0]));
}

static void expect_words(const struct team *team, int peer, int tag, int seed, size_t count,
                         uint32_t *words)
{
    memset(words, 0xa5, (count + 1) * sizeof *words);
    EXPECT_OK(chorale_bootstrap_recv(words, count * sizeof *words, peer, tag, team->comms[0]));
    size_t right = 0;
    while (right < count && words[right] == word_of(peer, seed, right))
        right++;
    expect(right == count && words[count] == 0xa5a5a5a5, "word %zu of message %d is wrong", right,
           seed);
}

/* Every rank sends all before it receives any. With one rank, it is its own peer. */
static void messages_are_matched_by_tag_and_keep_their_order(struct team *team)
{
    const struct {
        int tag;
        size_t count;
    } messages[] = {
        {7, 5}, {INT32_MAX, team->light ? 1001 : LARGE_WORDS}, {7, 0}, {0, 1}, {7, 999}};
    const int order[] = {3, 0, 2, 4, 1};
    uint32_t *words = malloc((LARGE_WORDS + 1) * sizeof *words);
    for (int i = 0; i < LENGTH(messages); i++)
        send_words(team, team_neighbour(team, 1), messages[i].tag, i, messages[i].count, words);
    for (const int *i = order; i < order + LENGTH(order); i++)
        expect_words(team, team_neighbour(team, -1), messages[*i].tag, *i, messages[*i].count,
                     words);
    free(words);
}

static void messages_are_gathered_from_all_ranks(struct team *team)
{
    enum { COUNT = 3 };
    uint32_t all[MAX_RANKS + 1][COUNT];
    EXPECT_OK(chorale_bootstrap_allgather(NULL, NULL, 0, team->comms[0]));
    for (int round = 0; round < 3; round++) {
        memset(all, 0, sizeof all);
        for (size_t i = 0; i < COUNT; i++)
            all[team->rank][i] = word_of(team->rank + 1, round, i);
        EXPECT_OK(chorale_bootstrap_allgather(all[team->rank], all, sizeof *all, team->comms[0]));
        for (int rank = 0; rank <= team->size; rank++)
            for (size_t i = 0; i < COUNT; i++)
                expect(all[rank][i] == (rank < team->size ? word_of(rank + 1, round, i) : 0),
                       "part %d is wrong in round %d", rank, round);
    }
}

static void message_outlives_its_sender(struct team *team)
{
    uint32_t words[1001];
    if (team->rank == 0) {
        send_words(team, 1, 3, 3, 1000, words);
        EXPECT_OK(chorale_comm_destroy(team->comms[0]));
        team->comms[0] = NULL;
    }
    if (team_is_ok(team) && team->rank == 1)
        expect_words(team, 0, 3, 3, 1000, words);
}

static void message_of_another_size_fails_all_ranks(struct team *team)
{
    char bytes[8] = "";
    if (team->rank == 0)
        EXPECT_OK(chorale_bootstrap_send("1234567", 8, 1, 0, team->comms[0]));
    wait_for_ranks(team->mpi); /* or the mismatch could reach the send before it returns */
    if (team->rank == 1)
        expect_status(chorale_bootstrap_recv(bytes, 4, 0, 0, team->comms[0]), CHORALE_ERR_MISMATCH,
                      "the receive");
    if (expect_status(await_failure(team), CHORALE_ERR_MISMATCH, "the status"))
        expect_mention("8 bytes");
    expect(!*bytes, "the buffer was written");
    team_disconnect(team);
}

static void message_that_never_comes_names_its_sender(struct team *team)
{
    chorale_config config = team_config(team);
    config.timeout_s = team->rank == 0 ? 2 : 0;
    if (team_reconnect(team, &config) && team->rank == 0) {
        expect_status(chorale_bootstrap_recv(NULL, 0, 1, 42, team->comms[0]), CHORALE_ERR_TIMEOUT,
                      "the receive");
        expect_rank_mention(1);
        expect_mention("tag 42");
    }
    team_disconnect(team);
}

static void messages_refused_at_both_ends_leave_the_rest_in_step(struct team *team)
{
    int next = team_neighbour(team, 1), previous = team_neighbour(team, -1);
    uint32_t words[MAX_RANKS + 1];
    EXPECT_REFUSAL("data", chorale_bootstrap_recv(NULL, 4, previous, 5, team->comms[0]));
    EXPECT_REFUSAL("data", chorale_bootstrap_send(NULL, 4, next, 5, team->comms[0]));
    EXPECT_REFUSAL("all", chorale_bootstrap_allgather(words, NULL, 4, team->comms[0]));
    send_words(team, next, 5, 5, 1, words);
    expect_words(team, previous, 5, 5, 1, words);
    messages_are_gathered_from_all_ranks(team);
}

static void message_refused_at_one_end_is_a_named_mismatch(struct team *team)
{
    static const char *const calls[] = {"chorale_bootstrap_send with tag 5",
                                        "chorale_bootstrap_recv with tag 5",
                                        "chorale_bootstrap_allgather"};
    chorale_config config = team_config(team);
    for (int call = 0; call < LENGTH(calls) && team_reconnect(team, &config); call++) {
        chorale_comm *comm = team->comms[0];
        int refuser = call % 2;
        char got[MAX_RANKS] = "", *bad = team->rank == refuser ? NULL : got;
        if (call == 2)
            chorale_bootstrap_allgather("1", bad, 1, comm);
        else if (team->rank == 1)
            chorale_bootstrap_recv(bad, 1, 0, 5, comm);
        for (int i = 0; call < 2 && team->rank == 0 && i < 2; i++)
            chorale_bootstrap_send(i || bad ? "1" : NULL, 1, 1, 5, comm);
        if (expect_status(await_failure(team), CHORALE_ERR_MISMATCH, calls[call])) {
            expect_rank_mention(refuser);
            expect_mention(calls[call]);
        }
        expect(!*got, "the refused call's place went to another");
    }
    team_disconnect(team);
}

/* A linear search through the waiting messages would take minutes. */
static void many_waiting_messages_are_taken_in_any_order(struct team *team)
{
    const int count = team->light ? 1000 : 100000;
    uint32_t words[2];
    for (int i = 0; i < count; i++)
        send_words(team, team_neighbour(team, 1), i / 2, i, 1, words);
    double start_s = now_s();
    for (int i = count; i-- && !case_failed();)
        expect_words(team, team_neighbour(team, -1), i / 2, i ^ 1, 1, words);
    expect(now_s() - start_s < 5, "receiving took %.1f s", now_s() - start_s);
}

static void try_bad_messages(struct arguments args)
{
    char byte = 0;
    EXPECT_REFUSAL("comm", chorale_bootstrap_send(&byte, 1, 0, 0, NULL));
    EXPECT_REFUSAL("peer", chorale_bootstrap_send(&byte, 1, args.size, 0, args.comm));
    EXPECT_REFUSAL("tag", chorale_bootstrap_recv(&byte, 1, 0, -1, args.comm));
    EXPECT_REFUSAL("data", chorale_bootstrap_recv(NULL, 1, 0, 0, args.comm));
    EXPECT_REFUSAL("bytes", chorale_bootstrap_send(&byte, GIB + 1, 0, 0, args.comm));
    EXPECT_REFUSAL("all", chorale_bootstrap_allgather(&byte, NULL, 1, args.comm));
}

static void message_with_a_bad_argument_is_refused(struct team *team)
{
    try_on_last_rank(team, try_bad_messages);
}

const struct rank_case message_cases[] = {
    CASE(messages_are_matched_by_tag_and_keep_their_order, INTERFACE, 1),
    CASE(messages_are_gathered_from_all_ranks, ONE_PROCESS | COMBINATIONS | EXAMPLES, 1),
    CASE(message_outlives_its_sender, INTERFACE, 2),
    CASE(message_of_another_size_fails_all_ranks, INTERFACE, 2),
    CASE(message_that_never_comes_names_its_sender, SHARING, 2),
    CASE(messages_refused_at_both_ends_leave_the_rest_in_step, ONE_PROCESS | SHARING, 1),
    CASE(message_refused_at_one_end_is_a_named_mismatch, SHARING, 2),
    CASE(many_waiting_messages_are_taken_in_any_order, ONE_PROCESS, 1),
    CASE(message_with_a_bad_argument_is_refused, ONE_PROCESS, 1),
    {0},
};
