/* Each node holds a tournament of its own, and then the whole job holds one for the pairs across
 * nodes. So every rank is tried both ways, however the launcher has placed it. */
#include "perf/sweep/modes/schedule.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/parse.h"
#include "perf/sweep/job.h"

#define MOST_FOR_ALL_PAIRS 16

static int rounds_for_all_pairs(int players)
{
    return players % 2 ? players : players - 1;
}

static int rounds_for(int players)
{
    if (players <= MOST_FOR_ALL_PAIRS)
        return rounds_for_all_pairs(players);
    int log = 0;
    while ((players - 1) >> log)
        log++;
    return 2 * log;
}

/* The circle method: those meet whose numbers add up to the round's, and the one left over meets
 * the player outside the circle, if there is one. A large tournament plays evenly spaced rounds. */
static int opponent(int players, int round, int player)
{
    if (round >= rounds_for(players))
        return player;
    int circle = rounds_for_all_pairs(players);
    int sum = (int)((int64_t)round * circle / rounds_for(players));
    if (player == circle)
        return (sum % 2 ? sum + circle : sum) / 2;
    int other = (sum - player + circle) % circle;
    return other == player && circle < players ? circle : other;
}

bool schedule_same_node(const struct schedule *schedule, int a, int b)
{
    return !strcmp(schedule->places[a].node, schedule->places[b].node);
}

static int compare_by_node(const void *left, const void *right, void *context)
{
    const struct place *places = context;
    int a = *(const int *)left, b = *(const int *)right;
    int order = strcmp(places[a].node, places[b].node);
    return order ? order : a - b;
}

static struct place *gather_places(void)
{
    struct place place = {0};
    gethostname(place.host, sizeof place.host - 1);
    const char *node = getenv("CHORALE_NODE");
    if (!node || parse_is_word(node, "") || parse_is_word(node, "auto"))
        node = place.host;
    int length = (int)parse_trim(&node);
    snprintf(place.node, sizeof place.node, "%.*s", length, node);
    return job_gather_all(&place, sizeof place);
}

/* `order` lists the ranks node by node. */
static void plan_rounds(struct schedule *schedule, const int *order)
{
    int self = 0, node_start = 0, node_size = 1, node_rounds = 0;
    while (order[self] != job.process)
        self++;
    for (int start = 0, end = 0; start < job.size; start = end) {
        while (end < job.size && schedule_same_node(schedule, order[start], order[end]))
            end++;
        schedule->node_count++;
        if (rounds_for(end - start) > node_rounds)
            node_rounds = rounds_for(end - start);
        if (start <= self && self < end)
            node_start = start, node_size = end - start;
    }

    schedule->round_count = node_rounds + rounds_for(job.size);
    schedule->partners = job_calloc((size_t)schedule->round_count, sizeof *schedule->partners);
    for (int round = 0; round < node_rounds; round++)
        schedule->partners[round] =
            order[node_start + opponent(node_size, round, self - node_start)];
    for (int round = node_rounds; round < schedule->round_count; round++) {
        int partner = order[opponent(job.size, round - node_rounds, self)];
        schedule->partners[round] =
            schedule_same_node(schedule, job.process, partner) ? job.process : partner;
    }
}

void schedule_open(struct schedule *schedule)
{
    *schedule = (struct schedule){.places = gather_places()};
    int *order = job_calloc((size_t)job.size, sizeof *order);
    for (int rank = 0; rank < job.size; rank++)
        order[rank] = rank;
    qsort_r(order, (size_t)job.size, sizeof *order, compare_by_node, schedule->places);
    plan_rounds(schedule, order);
    free(order);
}

void schedule_close(struct schedule *schedule)
{
    free(schedule->places);
    free(schedule->partners);
}
