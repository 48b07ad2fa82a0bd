/* Runs the copy-engine executor's kernels one thread after another. The host's compiler builds
 * this. */
#include "test/driver/switch_device.cuh"

extern "C" {
#include "test/driver/engines.h"
}

static decltype(blockDim) gridDim;

#include "collectives/gpu/copy_engine/kernels.cu"
#include "collectives/gpu/stored.cu"

static bool __syncthreads_or(bool)
{
    return mock_error("a kernel", "its threads wait for each other");
}

static bool __any_sync(uint32_t, bool vote)
{
    return __syncthreads_or(vote);
}

/* The kernel that runs transfers keeps its state in memory, so a wait becomes a later restart. */
struct waiting {
};

static void __nanosleep(uint32_t)
{
    throw waiting();
}

bool chorale::ptx::barrier_any(uint32_t, uint32_t, bool vote)
{
    return __syncthreads_or(vote);
}

void chorale::ptx::load_relaxed_if(bool, const ulonglong2 *, ulonglong2 &)
{
    mock_error("a kernel", "it uses packets");
}

void chorale::ptx::store_relaxed_if(bool, ulonglong2 *, ulonglong2)
{
    mock_error("a kernel", "it uses packets");
}

template <typename Args, void (*Kernel)(Args)>
static constexpr CUfunc_st entry(const char *name)
{
    return {name, sizeof(Args), [](const void *args) { Kernel(*static_cast<const Args *>(args)); }};
}

CUfunc_st engines_kernels[] = {
    entry<signature_args, chorale_sign_lanes>("chorale_sign_lanes"),
    entry<signature_args, chorale_check_lanes>("chorale_check_lanes"),
    entry<reduce_args, chorale_reduce_slots>("chorale_reduce_slots"),
    entry<store_args, chorale_store_transfers>("chorale_store_transfers"),
    entry<stored_args, chorale_run_transfers>("chorale_run_transfers"),
    entry<refusal_args, chorale_add_refusals>("chorale_add_refusals"),
    {}};

static uint64_t count_progress(const stored_args &args, uint32_t blocks)
{
    uint64_t count = 0;
    for (uint32_t i = 0; i < blocks * args.queue_count; i++)
        count += (uint64_t{args.states[i].finished} << 32) + args.states[i].pieces_moved;
    return count;
}

/* Backwards, so that nothing can count on thread 0 going first. */
kernel_outcome engines_run_kernel(const operation *launch)
{
    const auto &kernel = launch->of.kernel;
    bool is_one_crew = strcmp(kernel.function->name, "chorale_run_transfers") == 0,
         has_ended = true;
    const auto *stored = static_cast<const stored_args *>(kernel.arguments);
    uint64_t before = is_one_crew ? count_progress(*stored, kernel.blocks) : 0;
    gridDim.x = kernel.blocks;
    blockDim.x = is_one_crew ? 1 : kernel.threads;
    for (blockIdx.x = kernel.blocks; blockIdx.x--;) {
        try {
            for (threadIdx.x = blockDim.x; threadIdx.x--;)
                kernel.function->run_thread(kernel.arguments);
        } catch (waiting) {
            has_ended = false;
        }
    }
    return has_ended                                          ? KERNEL_ENDED
           : count_progress(*stored, kernel.blocks) != before ? KERNEL_MOVED
                                                              : KERNEL_BLOCKED;
}
