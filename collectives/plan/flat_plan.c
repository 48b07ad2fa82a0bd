#include "collectives/plan/flat_plan.h"

#include <chorale/device/detail/tile.h>

bool plan_flatten(const struct plan *plan, const struct call *call, uint32_t ranks,
                  struct flat_plan *flat)
{
    const struct collective_traits *traits = &collective_traits[call->collective];
    if (traits->extent_arrays || traits->root == ROOT_RECEIVES || !plan->message_bytes)
        return false;
    /* An input with a part for each rank has different data for each, which multicast cannot
     * send. */
    bool broadcasts = traits->input == HOLDS_ONE;
    bool is_by_rank = traits->input == HOLDS_ALL || traits->output == HOLDS_ALL;
    uint32_t parts = traits->root == ROOT_SENDS ? 1 : ranks;
    *flat = (struct flat_plan){.message_bytes = plan->message_bytes,
                               .part_bytes = is_by_rank
                                                 ? plan->part_bytes
                                                 : chorale_tile_stride(plan->message_bytes, parts),
                               .input_origin = plan->input_origin,
                               .output_origin = plan->output_origin,
                               .parts = parts,
                               .first_owner = call->root,
                               .reduces = traits->reduces,
                               .broadcasts = broadcasts};
    return flat->reduces || flat->broadcasts;
}
