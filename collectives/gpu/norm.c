#include "collectives/gpu/norm.h"

/* With fewer slices or rows in a tile, a norm on the whole GPU afterwards is faster. */
#define MIN_OVERLAP_ROUNDS 4

/* A multiprocessor of the norm keeps up with one of the allreduce. Twice as many finish the last
 * rows sooner, and more gain nothing. */
#define MULTIPROCESSORS_FOR_WORKER 2

static bool is_norm(const struct call *call)
{
    return call->compound && call->compound->kind == COMPOUND_RMS_NORM && call->count;
}

static uint32_t row_bytes_of(const struct compound *call)
{
    return (uint32_t)call->width * call->element_bytes;
}

static uint32_t threads_for(const struct compound *call, uint64_t vectors)
{
    return (uint32_t)round_up(divide_up(row_bytes_of(call), vectors * NORM_VECTOR_BYTES), 32);
}

/* Whether a block can hold a row as whole vectors, which all but the general kernel need. */
static bool has_plain_rows(const struct compound *call)
{
    const uint64_t bits = (uintptr_t)call->recv | (uintptr_t)call->residual |
                          (uintptr_t)call->weights | row_bytes_of(call);
    return bits % NORM_VECTOR_BYTES == 0 && threads_for(call, 1) <= NORM_THREADS;
}

char *gpu_norm_share_adding(struct launcher *launcher, const struct call *call,
                            struct extent unadded)
{
    if (!is_norm(call) || !has_plain_rows(call->compound) ||
        ((uintptr_t)call->input | unadded.offset | unadded.bytes) % NORM_VECTOR_BYTES)
        return NULL;
    launcher->norm.unadded = unadded;
    return call->compound->residual;
}

/* For a norm beside the allreduce. It is 0 if the workers leave too few, or no memory bandwidth,
 * which is soonest so on two ranks. One rank has no links to wait for. */
static uint32_t spare_multiprocessors(const struct exec_context *ctx)
{
    const uint64_t share = ctx->device.multiprocessors / ctx->layout.gpu_ranks;
    const uint64_t workers = ctx->layout.workers;
    if (ctx->job.size == 1 || workers > share / (ctx->job.size > 2 ? 2 : 4))
        return 0;
    return (uint32_t)min_u64(share - workers, MULTIPROCESSORS_FOR_WORKER * workers);
}

struct finished_slices *gpu_norm_overlap(struct launcher *launcher, const struct call *call,
                                         uint64_t part_bytes, const struct tiling *tiling)
{
    if (!is_norm(call) || !has_plain_rows(call->compound) || !launcher_can_start_early(launcher) ||
        !spare_multiprocessors(launcher->ctx) ||
        tiling->tile_bytes <
            MIN_OVERLAP_ROUNDS * max_u64(row_bytes_of(call->compound), tiling->slice_bytes))
        return NULL;
    launcher->norm.progress =
        (struct output_progress){launcher->finished_slices, part_bytes, tiling->tile_bytes,
                                 tiling->slice_bytes, tiling->workers};
    return launcher->finished_slices;
}

chorale_status gpu_norm_launch(const struct launcher *launcher, const struct call *whole)
{
    if (!is_norm(whole))
        return CHORALE_OK;
    const struct compound *call = whole->compound;
    struct norm_args args = {call->recv,
                             call->residual,
                             call->weights,
                             launcher->state,
                             (uint32_t)call->rows,
                             (uint32_t)call->width,
                             row_bytes_of(call),
                             call->type,
                             call->epsilon,
                             .unadded = launcher->norm.unadded,
                             .progress = launcher->norm.progress};
    enum norm_kernel kernel = !has_plain_rows(call)           ? NORM_ANY
                              : call->type == CHORALE_FLOAT32 ? NORM_ALIGNED_F32
                              : call->type == CHORALE_FLOAT16 ? NORM_ALIGNED_F16
                                                              : NORM_ALIGNED_BF16;
    uint32_t blocks = args.rows, threads = (uint32_t)min_u64(threads_for(call, 1), NORM_THREADS);
    if (args.progress.blocks) {
        kernel = NORM_OVERLAPPED;
        threads = threads_for(call, OVERLAPPED_NORM_VECTORS);
        blocks = spare_multiprocessors(launcher->ctx) * (NORM_THREADS / threads);
        threads += 32; /* the warp that finds the rows */
        args.tiles = args.progress.workers *
                     (uint32_t)divide_up(call->rows * args.row_bytes, args.progress.part_bytes);
    }
    return launcher_launch(launcher, launcher->norms[kernel], true, blocks, threads,
                           (void *[]){&args});
}
