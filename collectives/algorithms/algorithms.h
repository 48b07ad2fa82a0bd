/* The algorithms. Each gets a plan with no steps, whose message has been laid out. If that is not
 * made of a part for each rank, the algorithm cuts it. */
#ifndef COLLECTIVES_ALGORITHMS_ALGORITHMS_H
#define COLLECTIVES_ALGORITHMS_ALGORITHMS_H

#include "collectives/plan/call.h"

struct planner {
    struct rank_table rank_table;
    uint64_t one_shot_bytes;
};

typedef void algorithm(const struct planner *planner, const struct call *call, struct plan *plan);

algorithm plan_allreduce, plan_reduce, plan_reduce_scatter, plan_allgather, plan_broadcast,
    plan_gather, plan_scatter, plan_alltoall;

/* Whether the same bytes of the message have the same address in both buffers. */
static inline bool plan_is_in_place(const struct plan *plan, const struct call *call)
{
    return (uintptr_t)call->input - plan->input_origin ==
           (uintptr_t)call->output - plan->output_origin;
}

static inline struct side side_of_team(struct team team, enum lane_class lane_class,
                                       enum self_mode own)
{
    return (struct side){.first = team.first,
                         .count = team.count,
                         .self = team.self,
                         .lane_class = lane_class,
                         .own = own};
}

/* Item i goes to, or comes from, member i. */
static inline struct side side_of_each(struct team team, enum lane_class lane_class,
                                       enum self_mode own)
{
    struct side side = side_of_team(team, lane_class, own);
    side.routed = true;
    return side;
}

static inline struct side side_of_one(struct team team, uint32_t member, enum lane_class lane_class,
                                      enum self_mode own)
{
    return side_of_team((struct team){team.first + member, 1, team.self != member}, lane_class,
                        own);
}

/* The side then has one member less. */
static inline void side_leave_out(struct side *side, uint32_t member)
{
    side->gap = (uint16_t)(member + 1);
    side->count--;
    side->self = side->self == member ? side->count : side->self - (side->self > member);
}

static inline struct team team_of_all(const struct rank_table *rank_table)
{
    return (struct team){0, rank_table->size, rank_table->rank};
}

#endif
