/* A round-robin pairing within each node comes first, and then one over the whole job for the pairs
 * across nodes. So every rank is tested within and across nodes, however the launcher placed it. */
#include "perf/sweep/modes/schedule.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/parse.h"
#include "perf/sweep/job.h"

#define MAX_RANKS_FOR_ALL_PAIRS 16

static int rounds_for_all_pairs(int ranks)
{
    return ranks % 2 ? ranks : ranks - 1;
}

static int rounds_for(int ranks)
{
    if (ranks <= MAX_RANKS_FOR_ALL_PAIRS)
        return rounds_for_all_pairs(ranks);
    int log = 0;
    while ((ranks - 1) >> log)
        log++;
    return 2 * log;
}

/* Round-robin by the circle method. Two ranks are paired if their numbers add up to the round's,
 * modulo an odd `circle`. That leaves one rank over, which is paired with rank `circle` if there is
 * one. Above MAX_RANKS_FOR_ALL_PAIRS ranks, only some evenly spaced rounds are run. */
static int partner_in_round(int ranks, int round, int rank)
{
    if (round >= rounds_for(ranks))
        return rank;
    int circle = rounds_for_all_pairs(ranks);
    int sum = (int)((int64_t)round * circle / rounds_for(ranks));
    if (rank == circle)
        return (sum % 2 ? sum + circle : sum) / 2;
    int other = (sum - rank + circle) % circle;
    return other == rank && circle < ranks ? circle : other;
}

bool schedule_same_node(const struct schedule *schedule, int a, int b)
{
    return !strcmp(schedule->locations[a].node, schedule->locations[b].node);
}

static int compare_by_node(const void *left, const void *right, void *context)
{
    const struct location *locations = context;
    int a = *(const int *)left, b = *(const int *)right;
    int order = strcmp(locations[a].node, locations[b].node);
    return order ? order : a - b;
}

static struct location *gather_locations(void)
{
    struct location location = {0};
    gethostname(location.host, sizeof location.host - 1);
    const char *node = getenv("CHORALE_NODE");
    if (!node || parse_is_word(node, "") || parse_is_word(node, "auto"))
        node = location.host;
    int length = (int)parse_trim(&node);
    snprintf(location.node, sizeof location.node, "%.*s", length, node);
    return job_gather_all(&location, sizeof location);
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
            order[node_start + partner_in_round(node_size, round, self - node_start)];
    for (int round = node_rounds; round < schedule->round_count; round++) {
        int partner = order[partner_in_round(job.size, round - node_rounds, self)];
        schedule->partners[round] =
            schedule_same_node(schedule, job.process, partner) ? job.process : partner;
    }
}

void schedule_open(struct schedule *schedule)
{
    *schedule = (struct schedule){.locations = gather_locations()};
    int *order = job_calloc((size_t)job.size, sizeof *order);
    for (int rank = 0; rank < job.size; rank++)
        order[rank] = rank;
    qsort_r(order, (size_t)job.size, sizeof *order, compare_by_node, schedule->locations);
    plan_rounds(schedule, order);
    free(order);
}

void schedule_close(struct schedule *schedule)
{
    free(schedule->locations);
    free(schedule->partners);
}
