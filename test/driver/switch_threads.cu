/* Runs a block of the multicast kernels on one host thread. Each of its threads is a coroutine that
 * goes as far as it can, so a missing barrier shows. The host's compiler builds this file. */
#include <memory>
#include <ucontext.h>
#include <unistd.h>
#include <vector>

#include "test/driver/switch_device.cuh"

#define FIND_COPY switch_find_copy
#include "test/nvls/looped.cuh"

/* Smaller blocks run sooner, and their loops take more turns. */
#include "collectives/gpu/kernel/multicast.h"
#undef MULTICAST_THREADS
#define MULTICAST_THREADS 64

#include "collectives/gpu/kernel/multicast.cu"

namespace
{

constexpr size_t stack_bytes = 16 << 10;

struct barrier {
    uint32_t arrived, round;
    bool any, result;
};

struct coroutine {
    ucontext_t context;
    const barrier *awaited; /* may be null */
    uint32_t round;
    bool has_ended;
};

struct block_state {
    const switch_block &block;
    std::vector<coroutine> threads;
    ucontext_t scheduler;
    barrier whole, warps[MULTICAST_THREADS / warp_size];
};

thread_local block_state *running;

void yield_thread(const barrier *awaited)
{
    coroutine &self = running->threads[threadIdx.x];
    self.awaited = awaited;
    self.round = awaited ? awaited->round : 0;
    swapcontext(&self.context, &running->scheduler);
}

bool arrive(barrier &at, uint32_t members, bool vote)
{
    at.any |= vote;
    if (++at.arrived < members)
        yield_thread(&at);
    else
        at = {0, at.round + 1, false, at.any};
    return at.result;
}

void run_thread()
{
    const switch_block &block = running->block;
    if (block.is_self_test)
        chorale_multicast_self_test(*static_cast<const self_test_args *>(block.arguments));
    else
        chorale_multicast(*static_cast<const multicast_args *>(block.arguments));
    running->threads[threadIdx.x].has_ended = true;
}

/* Returns whether any could run. */
bool give_each_a_turn(block_state &state)
{
    bool any_ran = false;
    for (threadIdx.x = 0; threadIdx.x < state.threads.size(); threadIdx.x++) {
        coroutine &thread = state.threads[threadIdx.x];
        if (thread.has_ended || (thread.awaited && thread.awaited->round == thread.round))
            continue;
        swapcontext(&state.scheduler, &thread.context);
        any_ran = true;
    }
    return any_ran;
}

} // namespace

static bool __syncthreads_or(bool vote)
{
    return arrive(running->whole, running->threads.size(), vote);
}

static bool __any_sync(uint32_t, bool vote)
{
    return arrive(running->warps[threadIdx.x / warp_size], warp_size, vote);
}

static void __nanosleep(uint32_t)
{
    yield_thread(nullptr);
}

void switch_run_block(const switch_block *block)
{
    const uint32_t threads = block->is_self_test ? SELF_TEST_ROWS : MULTICAST_THREADS;
    block_state state = {*block, std::vector<coroutine>(threads), {}, {}, {}};
    std::unique_ptr<char[]> stacks(new char[threads * stack_bytes]);
    running = &state;
    blockIdx.x = block->index;
    blockDim = {threads, 1, 1};
    for (uint32_t i = 0; i < threads; i++) {
        ucontext_t &context = state.threads[i].context;
        getcontext(&context);
        context.uc_stack = {&stacks[i * stack_bytes], 0, stack_bytes};
        context.uc_link = &state.scheduler;
        makecontext(&context, run_thread, 0);
    }
    while (give_each_a_turn(state))
        usleep(10);
    for (const coroutine &thread : state.threads)
        if (!thread.has_ended)
            mock_error("a kernel", "some threads wait at a barrier that others have missed");
}
