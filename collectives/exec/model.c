#include "collectives/exec/model.h"

#include <stdlib.h>

#include "collectives/algorithms/select.h"
#include "lib/names.h"

/* A remembered choice is the form, with these. */
#define IS_KNOWN 0x80
#define AS_PACKETS 0x40

/* Without groups, only a root and its neighbour differ from the rest. */
#define FEW_SAMPLES 3

static chorale_status open_samples(struct model *model)
{
    const struct link_costs *costs = &model->layout->costs;
    uint32_t size = costs->topology->nodes.size;
    uint32_t count = costs->groups.levels ? size : (uint32_t)min_u64(size, FEW_SAMPLES);
    model->samples = calloc(count, sizeof *model->samples);
    model->choices = calloc(SEND_RECV, sizeof *model->choices);
    chorale_status status = model->samples && model->choices ? CHORALE_OK : fail_memory("a plan");
    for (; status == CHORALE_OK && model->sample_count < count; model->sample_count++) {
        struct planner *sample = &model->samples[model->sample_count];
        status = planner_open(costs->topology, &costs->groups, model->sample_count, sample);
        inbox_configure_planner(model->layout, true, sample);
    }
    if (status != CHORALE_OK)
        model_close(model);
    return status;
}

void model_close(struct model *model)
{
    for (; model->sample_count; model->sample_count--)
        planner_close(&model->samples[model->sample_count - 1]);
    free(model->samples);
    free(model->choices);
    model->samples = NULL;
    model->choices = NULL;
}

static bool fits_packets(const struct inbox_layout *layout, const struct plan *plan)
{
    return layout->packet_rows && plan->is_flat &&
           plan->part_bytes <= inbox_packet_part_bytes(layout, plan);
}

/* The time of the slowest of these ranks, or 0 if the call cannot run as it says. */
static double cost_us(const struct model *model, const struct planner *planners, uint32_t count,
                      const struct call *call)
{
    struct group_traffic traffic;
    if (model->layout->costs.groups.levels)
        traffic = (struct group_traffic){0};
    double slowest_us = 0;
    for (const struct planner *each = planners; each < planners + count; each++) {
        struct plan plan;
        plan_call(each, call, &plan);
        bool fits = fits_packets(model->layout, &plan);
        if (call->as_packets && !fits && !call->extents)
            return 0;
        double us = cost_of_plan_us(model->layout, planner_entries(each), &plan, call->extents,
                                    call->as_packets && fits, &traffic);
        slowest_us = us > slowest_us ? us : slowest_us;
    }
    double shared_us = cost_of_group_traffic_us(model->layout, &traffic) * (1 + call->as_packets);
    return shared_us > slowest_us ? shared_us : slowest_us;
}

/* Rounds *bytes up to the largest size of its class. */
static uint32_t classify(uint64_t *bytes)
{
    uint64_t below = clamp_u64(*bytes, 8, 256 * MIB) - 1;
    uint32_t shift = 61 - (uint32_t)__builtin_clzll(below);
    *bytes = ((below >> shift) + 1) << shift;
    return 4 * shift + (uint32_t)(below >> shift) % 4;
}

/* Stands for all calls of the same collective and class, on any rank. */
static struct call typical_call(const struct call *call, uint64_t bytes, bool can_chain)
{
    return (struct call){.collective = call->collective,
                         .type = CHORALE_UINT8,
                         .op = can_chain ? CHORALE_SUM : OP_PREMUL_SUM,
                         .output = chorale_address((uint64_t)1 << 60),
                         .count = call->collective == BARRIER ? 0 : bytes};
}

static uint8_t find_best(const struct model *model, struct call call)
{
    const struct settings *settings = model->settings;
    bool has_one_shot = collective_traits[call.collective].input == HOLDS_ONE &&
                        collective_traits[call.collective].output == HOLDS_ONE;
    bool picks_shots = settings->one_shot_bytes == SETTING_AUTO && has_one_shot;
    enum plan_form forms[] = {picks_shots ? FORM_SPLIT : FORM_BY_SIZE, FORM_ONE_SHOT,
                              FORM_BY_GROUPS};
    bool is_allowed[] = {true, picks_shots, model->own->by_groups && groups_suit(&call)};
    uint8_t best = IS_KNOWN | forms[0];
    double best_us = 0;
    for (size_t i = 0; i < 2 * LENGTH(forms); i++) {
        call.form = forms[i / 2];
        call.as_packets = i % 2;
        double us =
            is_allowed[i / 2] ? cost_us(model, model->samples, model->sample_count, &call) : 0;
        if (us && (!best_us || us < best_us)) {
            best_us = us;
            best = (uint8_t)(IS_KNOWN | call.form | (call.as_packets ? AS_PACKETS : 0));
        }
    }
    return best;
}

chorale_status model_choose(struct model *model, struct call *call)
{
    call->as_packets = true; /* wherever they fit */
    if (!model->chooses || call->extents || !plan_can_be_flat(model->own, call))
        return CHORALE_OK;
    chorale_status status = model->choices ? CHORALE_OK : open_samples(model);
    if (status != CHORALE_OK)
        return status;
    uint64_t bytes = call->count * chorale_type_bytes(call->type);
    bool can_chain = !model->own->by_groups || groups_can_chain(call);
    uint8_t *choice = &model->choices[call->collective][can_chain][classify(&bytes)];
    if (!*choice)
        *choice = find_best(model, typical_call(call, bytes, can_chain));
    call->form = *choice & ~(IS_KNOWN | AS_PACKETS);
    call->as_packets = *choice & AS_PACKETS || model->settings->packet_bytes != SETTING_AUTO;
    return CHORALE_OK;
}

double model_estimate_us(const struct model *model, const struct call *call)
{
    struct call copy = *call;
    bool is_sampled = model->samples && !call->extents;
    copy.root = is_sampled ? 0 : call->root;
    const struct planner *planners = is_sampled ? model->samples : model->own;
    uint32_t count = is_sampled ? model->sample_count : 1;
    double us = cost_us(model, planners, count, &copy);
    copy.as_packets = false;
    return us ? us : cost_us(model, planners, count, &copy);
}
