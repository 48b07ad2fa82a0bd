/* Predicts the time of one collective on a cluster. docs/clusters.md describes the model. */
#include <err.h>
#include <getopt.h>
#include <stdlib.h>

#include "perf/simulation/arguments.h"
#include "perf/simulation/fabric.h"
#include "perf/simulation/kernel.h"

#define MAX_NODES 32768
#define MAX_CALLS 1000

struct request {
    struct machine machine;
    struct cluster_shape shape;
    enum collective collective;
    uint64_t bytes;
    uint32_t calls;
    bool is_full;
};

static _Noreturn void usage(void)
{
    fputs("usage: simulate [OPTION...] COLLECTIVE BYTES NODES\n"
          "  --node-ranks N    the ranks of a node, in place of 8\n"
          "  --cpu             use the layout of CPU ranks\n"
          "  --calls N         give the mean of N calls in a row, in place of one call\n"
          "  --full            simulate every rank, even where all act alike\n"
          "  --set NAME=VALUE  replace a figure of the machine\n"
          "It prints the time, the bandwidth limit and an allreduce's latency floor, in "
          "microseconds.\nThe figures are:\n",
          stderr);
    machine_print(&reference_machine, stderr);
    exit(2);
}

static struct request parse_request(int argc, char **argv)
{
    static const struct option options[] = {
        {"node-ranks", required_argument, NULL, 'r'}, {"cpu", no_argument, NULL, 'c'},
        {"calls", required_argument, NULL, 'n'},      {"full", no_argument, NULL, 'f'},
        {"set", required_argument, NULL, 's'},        {0}};
    struct request request = {reference_machine, {.node_ranks = 8, .on_gpu = true}, .calls = 1};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'r')
            request.shape.node_ranks = argument_count(optarg, 1, MAX_FAN);
        else if (option == 'c')
            request.shape.on_gpu = false;
        else if (option == 'n')
            request.calls = argument_count(optarg, 1, MAX_CALLS);
        else if (option == 'f')
            request.is_full = true;
        else if (option != 's' || !machine_set(&request.machine, optarg))
            usage();
    }
    if (argc - optind != 3)
        usage();
    request.collective = argument_collective(argv[optind]);
    request.bytes = argument_bytes(argv[optind + 1]);
    request.shape.nodes = argument_count(argv[optind + 2], 2, MAX_NODES);
    return request;
}

static bool have_same_shape(const struct plan *a, const struct plan *b)
{
    for (uint32_t i = 0; a->step_count == b->step_count && i < a->step_count; i++) {
        const struct step *x = &a->steps[i], *y = &b->steps[i];
        if (x->from.count != y->from.count || x->to.count != y->to.count ||
            x->parts.items != y->parts.items)
            return false;
    }
    return a->step_count == b->step_count;
}

static bool act_alike(const struct cluster *cluster, const struct request *request, uint32_t a,
                      uint32_t b)
{
    struct rank_call calls[2];
    rank_call_open(cluster, a, request->collective, request->bytes, &calls[0]);
    rank_call_open(cluster, b, request->collective, request->bytes, &calls[1]);
    bool are_alike = have_same_shape(&calls[0].plan, &calls[1].plan);
    rank_call_close(&calls[0]);
    rank_call_close(&calls[1]);
    return are_alike;
}

/* The owners of a team are its first members, so if any ranks differ, the first and the last do. */
static uint32_t count_ranks_to_simulate(const struct cluster *cluster,
                                        const struct request *request)
{
    uint32_t size = cluster->job.size, node_ranks = cluster->shape.node_ranks;
    if (request->is_full || !act_alike(cluster, request, 0, size - node_ranks))
        return size;
    return act_alike(cluster, request, 0, node_ranks - 1) ? 1 : node_ranks;
}

static void open_model(const struct request *request, struct model *model)
{
    model->machine = request->machine;
    model->calls = request->calls;
    model->on_notice = kernel_dispatch;
    cluster_open(request->shape, &model->cluster);
    model->rank_count = count_ranks_to_simulate(&model->cluster, request);
    model->ranks = allocate_or_exit(model->rank_count, sizeof *model->ranks);
    for (uint32_t i = 0; i < model->rank_count; i++) {
        model->ranks[i].model = model;
        rank_call_open(&model->cluster, i, request->collective, request->bytes,
                       &model->ranks[i].call);
    }
}

/* Returns whether all ranks have finished. */
static bool run_model(struct model *model)
{
    engine_open();
    if (!fabric_build(model))
        return false;
    engine_seal();
    for (uint32_t i = 0; i < model->rank_count; i++)
        kernel_start(&model->ranks[i]);
    engine_run();
    bool is_done = true;
    for (uint32_t i = 0; i < model->rank_count; i++)
        is_done &= model->ranks[i].calls_done == model->calls;
    return is_done;
}

int main(int argc, char **argv)
{
    static struct model model;
    const struct request request = parse_request(argc, argv);
    open_model(&request, &model);
    if (!run_model(&model))
        errx(EXIT_FAILURE, "the ranks did not finish%s",
             model.rank_count < model.cluster.job.size ? "; they may differ, so try --full" : "");
    const struct rank_call *first = &model.ranks[0].call;
    printf("%.2f %.2f %.2f\n", model.end_us / model.calls,
           machine_bandwidth_limit_us(&model.machine, request.shape, request.collective,
                                      first->plan.message_bytes),
           machine_latency_floor_us(&model.machine, &first->planner.rank_table));
    return EXIT_SUCCESS;
}
