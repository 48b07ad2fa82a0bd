/* Gather, scatter and alltoall. Each part has one giver and one taker, and goes straight there. */
#include "collectives/algorithms/algorithms.h"

static struct share every_part(const struct roster *roster)
{
    return (struct share){0, 1, roster->size};
}

/* The root's step has everyone on one side, and the others' steps have the root on the opposite. */
static void plan_with_root(const struct roster *roster, const struct call *call, bool root_gives,
                           struct plan *plan)
{
    bool is_root = roster->rank == call->root;
    enum own own = plan_is_in_place(plan, call) ? OWN_NOTHING : OWN_BUFFER;
    struct step step = {.share = is_root ? every_part(roster) : (struct share){roster->rank, 0, 1}};
    *(is_root == root_gives ? &step.to : &step.from) =
        is_root ? side_of_each(team_of_all(roster), CHANNEL_UP, own)
                : side_of_one(team_of_all(roster), call->root, CHANNEL_UP, own);
    plan_add_step(plan, &step);
}

void plan_gather(const struct planner *planner, const struct call *call, struct plan *plan)
{
    plan_with_root(&planner->roster, call, false, plan);
}

void plan_scatter(const struct planner *planner, const struct call *call, struct plan *plan)
{
    plan_with_root(&planner->roster, call, true, plan);
}

static bool is_in_place(const struct plan *plan, const struct call *call, uint32_t part)
{
    if (!plan->extent_count)
        return plan_is_in_place(plan, call);
    const struct extent *in = &call->extents[part], *out = in + plan->output_list;
    return in->bytes && out->bytes &&
           (uintptr_t)call->input + in->offset == (uintptr_t)call->output + out->offset;
}

void plan_alltoall(const struct planner *planner, const struct call *call, struct plan *plan)
{
    const struct roster *roster = &planner->roster;
    bool stays = is_in_place(plan, call, roster->rank), overwrites = stays;
    for (uint32_t part = 0; part < plan->output_list; part++)
        overwrites |= is_in_place(plan, call, part);
    struct team all = team_of_all(roster);
    plan_add_step(
        plan, &(struct step){.to = side_of_each(all, CHANNEL_UP, stays ? OWN_NOTHING : OWN_BUFFER),
                             .share = every_part(roster)});
    plan_add_step(plan, &(struct step){.from = side_of_each(all, CHANNEL_UP, OWN_NOTHING),
                                       .share = every_part(roster),
                                       .follows = overwrites});
    plan->is_symmetric = !overwrites;
}
