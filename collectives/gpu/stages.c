#include "collectives/gpu/stages.h"

#include "collectives/gpu/norm.h"
#include "collectives/gpu/stage_args.h"

/* A small sum is faster as packets between two short kernels than through lanes. */
static bool goes_as_packets(const struct exec_context *ctx, const struct call *call)
{
    struct plan plan;
    plan_call(&ctx->planner, call, &plan);
    return exec_starts_as_packets(ctx, call, &plan);
}

chorale_status gpu_stages_begin(struct launcher *launcher, const struct call *whole,
                                bool transforms, const enum stage **stages)
{
    struct compound *compound = whole->compound;
    const bool widens_first = compound->kind == COMPOUND_TO_FLOAT32 &&
                              (!transforms || goes_as_packets(launcher->ctx, whole));
    const size_t bytes = stages_lay_out(NULL, widens_first, compound);
    void *scratch = NULL;
    chorale_status status =
        bytes ? launcher_reserve_scratch(launcher, SCRATCH_STAGES, bytes, &scratch) : CHORALE_OK;
    stages_lay_out(scratch, widens_first, compound);
    launcher->norm = (struct norm_so_far){.unadded.bytes = UINT64_MAX};
    *stages = stages_of(compound, widens_first);
    return status;
}

static uint64_t blocks_of(const struct compound *call, enum stage stage)
{
    const uint64_t block_elements = (uint64_t)STAGE_THREADS * GROUP_ELEMENTS;
    switch (stage) {
    case STAGE_WIDEN:
        return divide_up(call->rows, block_elements);
    case STAGE_ADD:
        return divide_up(call->capacity, block_elements);
    case STAGE_PLACE_ROWS:
        return 1;
    case STAGE_WEIGH:
        return call->rows * divide_up(call->width, block_elements);
    default:
        return call->size;
    }
}

chorale_status gpu_stages_launch(const struct launcher *launcher, const struct call *whole,
                                 enum stage stage)
{
    if (stage == STAGE_NORMALISE)
        return gpu_norm_launch(launcher, whole);
    struct stage_args args = {launcher->state, signature_of_call(whole), *whole->compound};
    const uint64_t blocks = blocks_of(&args.call, stage);
    return blocks ? launcher_launch(launcher, launcher->stages[stage], true, (uint32_t)blocks,
                                    STAGE_THREADS, (void *[]){&args})
                  : CHORALE_OK;
}
