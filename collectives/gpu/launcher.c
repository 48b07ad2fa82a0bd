#include "collectives/gpu/launcher.h"

#include <stdlib.h>

#include "lib/device/gpu.h"
#include "lib/device/module.h"

#define MIN_SCRATCH_BYTES (64 * KIB)

EMBED(FATBIN_FOLDER, stored);
EMBED(FATBIN_FOLDER, one_sided);
EMBED(FATBIN_FOLDER, stages);
EMBED(FATBIN_FOLDER, norm);

struct scratch {
    void *memory;
    size_t bytes;
    SLIST_ENTRY(scratch) link;
};

static enum memory_kind scratch_kind(enum scratch_use use)
{
    return use == SCRATCH_PINNED ? MEMORY_HOST : MEMORY_SUSPENDABLE;
}

static chorale_status start_workers(const struct launcher *launcher)
{
    const struct exec_context *ctx = launcher->ctx;
    struct worker_state *states = calloc(ctx->layout.workers, sizeof *states);
    if (!states)
        return fail_memory("the workers' states");
    for (uint32_t i = 0; i < ctx->layout.workers; i++)
        states[i] = (struct worker_state){ctx->layout.first_count,
                                          .packet_calls = CHORALE_PACKET_FIRST_CALL};
    chorale_status status = gpu_copy(&ctx->device, states, ctx->layout.workers * sizeof *states,
                                     launcher->state.workers);
    free(states);
    return status;
}

static chorale_status allocate_state(struct launcher *launcher)
{
    const struct device *device = &launcher->ctx->device;
    const struct rank_table *table = planner_entries(&launcher->ctx->planner);
    uint32_t workers = launcher->ctx->layout.workers;
    size_t links_bytes = launcher->ctx->link_table.bytes;
    size_t part_ranks_bytes = table->part_rank_count * sizeof *table->part_ranks;
    launcher->state_bytes =
        workers * sizeof(struct worker_state) + links_bytes + sizeof(struct kernel_counters) +
        workers * (sizeof *launcher->verdicts + sizeof *launcher->finished_slices) +
        part_ranks_bytes + launcher->ctx->job.size * sizeof(uint16_t[2]);
    void *memory;
    chorale_status status =
        device->ops->allocate(device, MEMORY_LOCAL, launcher->state_bytes, &memory);
    if (status != CHORALE_OK)
        return status;

    launcher->state.workers = memory;
    launcher->links = (struct chorale_link *)(launcher->state.workers + workers);
    launcher->state.counters = (struct kernel_counters *)((char *)launcher->links + links_bytes);
    launcher->verdicts = (uint64_t *)(launcher->state.counters + 1);
    launcher->finished_slices = (struct finished_slices *)(launcher->verdicts + workers);
    launcher->part_ranks = (uint32_t *)(launcher->finished_slices + workers);
    launcher->refusals = (uint16_t *)((char *)launcher->part_ranks + part_ranks_bytes);
    if (part_ranks_bytes)
        status = gpu_copy(device, table->part_ranks, part_ranks_bytes, launcher->part_ranks);
    return status == CHORALE_OK ? start_workers(launcher) : status;
}

static chorale_status find_kernels(struct launcher *launcher)
{
    const struct {
        const void *fatbin;
        const char *name;
        CUfunction *kernel;
    } kernels[] = {{stored_fatbin, "chorale_store_words", &launcher->stored[STORE_WORDS]},
                   {stored_fatbin, "chorale_run_transfers", &launcher->stored[RUN_TRANSFERS]},
                   {stored_fatbin, "chorale_add_refusals", &launcher->stored[ADD_REFUSALS]},
                   {one_sided_fatbin, "chorale_puts", &launcher->puts},
                   {one_sided_fatbin, "chorale_signal_waits", &launcher->signal_waits},
                   {stages_fatbin, "chorale_widen", &launcher->stages[STAGE_WIDEN]},
                   {stages_fatbin, "chorale_add", &launcher->stages[STAGE_ADD]},
                   {norm_fatbin, "chorale_any_norm", &launcher->norms[NORM_ANY]},
                   {norm_fatbin, "chorale_aligned_norm_f32", &launcher->norms[NORM_ALIGNED_F32]},
                   {norm_fatbin, "chorale_aligned_norm_f16", &launcher->norms[NORM_ALIGNED_F16]},
                   {norm_fatbin, "chorale_aligned_norm_bf16", &launcher->norms[NORM_ALIGNED_BF16]},
                   {norm_fatbin, "chorale_overlapped_norm", &launcher->norms[NORM_OVERLAPPED]},
                   {stages_fatbin, "chorale_route_tokens", &launcher->stages[STAGE_ROUTE_TOKENS]},
                   {stages_fatbin, "chorale_place_rows", &launcher->stages[STAGE_PLACE_ROWS]},
                   {stages_fatbin, "chorale_route_results", &launcher->stages[STAGE_ROUTE_RESULTS]},
                   {stages_fatbin, "chorale_weigh", &launcher->stages[STAGE_WEIGH]}};
    for (size_t i = 0; i < LENGTH(kernels); i++) {
        chorale_status status = module_find_kernel(&launcher->ctx->device, kernels[i].fatbin,
                                                   kernels[i].name, kernels[i].kernel);
        if (status != CHORALE_OK)
            return status;
    }
    return driver_check(driver.cuFuncGetAttribute(&launcher->ptx_version,
                                                  CU_FUNC_ATTRIBUTE_PTX_VERSION, launcher->puts),
                        "loading the kernels");
}

chorale_status launcher_open(struct exec_context *ctx, struct kernel_status *kernel_status,
                             struct launcher *launcher)
{
    launcher->ctx = ctx;
    launcher->state.status = kernel_status;
    kernel_status->worker_count = ctx->layout.workers;
    launcher->sink.fifo.abort = &kernel_status->released;
    launcher->sink.stall = &kernel_status->stalls[1]; /* as a wait for a slot */
    int version = 0;
    driver.cuDriverGetVersion(&version);
    launcher->graphs_start_early = version >= 12030;
    launcher->has_sync_domains =
        gpu_attribute(&ctx->device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 9;
    chorale_status status = find_kernels(launcher);
    if (status == CHORALE_OK)
        status = allocate_state(launcher);
    return status == CHORALE_OK ? launcher_upload_links(launcher) : status;
}

void launcher_close(struct launcher *launcher)
{
    if (!launcher->ctx)
        return;
    const struct device *device = &launcher->ctx->device;
    device->ops->release(device, MEMORY_LOCAL, launcher->state_bytes, launcher->state.workers);
    for (enum scratch_use use = 0; use < SCRATCH_USES; use++) {
        for (struct scratch *each; (each = SLIST_FIRST(&launcher->scratch[use]));) {
            SLIST_REMOVE_HEAD(&launcher->scratch[use], link);
            device->ops->release(device, scratch_kind(use), each->bytes, each->memory);
            free(each);
        }
    }
}

/* Only kernels built for compute capability 9.0 or later wait for their predecessor. */
bool launcher_can_start_early(const struct launcher *launcher)
{
    return launcher->ptx_version >= 90 && (!launcher->graph || launcher->graphs_start_early);
}

chorale_status launcher_launch(const struct launcher *launcher, CUfunction kernel,
                               bool starts_early, uint32_t blocks, uint32_t threads,
                               void **arguments)
{
    /* A fence waits for the stores of all kernels in its memory-sync domain. In the remote one,
     * stores to peers do not slow the fences of the application's kernels. */
    CUlaunchAttribute attributes[] = {{.id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                                       .value.memSyncDomain = CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE},
                                      {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                       .value.programmaticStreamSerializationAllowed = 1}};
    unsigned count =
        launcher->has_sync_domains ? 1 + (starts_early && launcher_can_start_early(launcher)) : 0;
    CUlaunchConfig config = {blocks, 1, 1, threads, 1, 1, 0, launcher->stream, attributes, count};
    return driver_check(driver.cuLaunchKernelEx(&config, kernel, arguments, NULL),
                        "launching a kernel");
}

struct launch_mark launcher_mark(const struct launcher *launcher)
{
    struct net *net = launcher->ctx->links.net;
    return net ? net_expect_launch(net, launcher->graph) : (struct launch_mark){0};
}

chorale_status launcher_upload_links(struct launcher *launcher)
{
    struct link_table *links = &launcher->ctx->link_table;
    size_t start = links->changed_start, bytes = links->changed_end - start;
    links->changed_start = links->changed_end = 0;
    return bytes ? gpu_copy(&launcher->ctx->device, (char *)links->table + start, bytes,
                            (char *)launcher->links + start)
                 : CHORALE_OK;
}

static enum small_scope small_scope_of(const struct transfer *transfer)
{
    bool is_aligned = ((uintptr_t)transfer->buffer | transfer->bytes) % sizeof(uint64_t) == 0;
    return transfer->bytes <= EAGER_BYTES ? SMALL_EAGER : is_aligned ? SMALL_ALIGNED : SMALL_ANY;
}

chorale_status launcher_prepare_transfers(struct launcher *launcher, const struct batch *batch,
                                          struct transfer_args *args, struct transfer_shape *shape)
{
    struct link_table *links = &launcher->ctx->link_table;
    *args = (struct transfer_args){launcher->state,
                                   launcher->links,
                                   link_table_transfer_layout(links, launcher->links),
                                   launcher->sink,
                                   launcher->refusals,
                                   batch->transfer_count,
                                   batch->send_count,
                                   {0}};
    chorale_status status = CHORALE_OK;
    *shape = (struct transfer_shape){.blocks = 1, .are_packets = true};
    for (uint32_t i = 0; i < args->count && status == CHORALE_OK; i++) {
        struct transfer_path path;
        status = link_table_require_transfer(links, &batch->transfers[i], &path);
        shape->blocks = (uint32_t)max_u64(shape->blocks, path.workers);
        shape->are_packets &= path.is_packets;
        enum small_scope scope = small_scope_of(&batch->transfers[i]);
        shape->scope = !i || shape->scope == scope ? scope : SMALL_ANY;
        shape->uses_network |= chorale_link_is_network(&links->table[batch->transfers[i].peer]);
    }
    if (status == CHORALE_OK && shape->uses_network)
        args->mark = launcher_mark(launcher);
    return status == CHORALE_OK ? launcher_upload_links(launcher) : status;
}

/* Each buffer is at least twice the one before, so that together they take at most twice the
 * largest. */
chorale_status launcher_reserve_scratch(struct launcher *launcher, enum scratch_use use,
                                        size_t bytes, void **memory)
{
    const struct device *device = &launcher->ctx->device;
    struct scratch *largest = SLIST_FIRST(&launcher->scratch[use]);
    if (!largest || largest->bytes < bytes) {
        struct scratch *added = malloc(sizeof *added);
        if (!added)
            return fail_memory("a call");
        *added = (struct scratch){
            .bytes = max_u64(bytes, largest ? 2 * largest->bytes : MIN_SCRATCH_BYTES)};
        chorale_status status =
            device->ops->allocate(device, scratch_kind(use), added->bytes, &added->memory);
        if (status != CHORALE_OK) {
            free(added);
            return status;
        }
        SLIST_INSERT_HEAD(&launcher->scratch[use], added, link);
    }
    *memory = SLIST_FIRST(&launcher->scratch[use])->memory;
    return CHORALE_OK;
}
