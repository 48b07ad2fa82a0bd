/* The checked longjmp() refuses to change stacks. */
#undef _FORTIFY_SOURCE

#include "test/kernels/emulator.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <ucontext.h>

#define WARP_SIZE 32
#define MAX_WARPS 32
#define BARRIERS 16
#define POISON 0xa5

/* Not a power of two, or the tops of all stacks would compete for the same cache sets. */
#define STACK_BYTES ((size_t)(32 << 10) + 832)
#define STACKS_PER_MAPPING 256

/* kernels.mk gathers all __shared__ variables in this section. It holds the values of the block
 * that ran last, and other blocks keep copies. */
extern char shared_start[] __asm__("__start_shared_memory") __attribute__((weak));
extern char shared_end[] __asm__("__stop_shared_memory") __attribute__((weak));
#define SHARED_BYTES ((size_t)(shared_end - shared_start))

/* HOST_KERNEL adds to this section. */
extern const struct host_kernel kernels_start[] __asm__("__start_host_kernels");
extern const struct host_kernel kernels_end[] __asm__("__stop_host_kernels");

/* It lies above its stack, and is reused once its GPU thread has ended. Only its first start takes
 * a ucontext, since that makes a system call for each switch. */
struct coroutine {
    jmp_buf context;
    SLIST_ENTRY(coroutine) link;
};

struct warp {
    struct coroutine *coroutines[WARP_SIZE]; /* NULL until the thread starts */
    uint32_t members;                        /* a bit for each lane, as in the next two */
    uint32_t ready, yielded;                 /* runnable in this turn, and in the next */
    uint32_t delayed, turns_of_delay;        /* lanes that must sit out, and for how long */

    /* The operation at which the threads are meeting, and the result of the one before. */
    uint32_t arrived, operation, partial, result;
    uint32_t meetings;
    uint64_t shuffled[2][WARP_SIZE]; /* by meeting, as a thread may be one ahead of the others */
};

struct barrier {
    uint32_t threads, arrived;
    uint32_t waiting; /* a bit for each warp */
    bool any;
};

struct block {
    struct warp warps[MAX_WARPS];
    struct barrier barriers[BARRIERS];
    uint32_t live_threads, sleeps;
    bool lets_next_start;
    char *shared;
};

struct grid {
    const struct host_kernel *kernel;
    void *arguments[MAX_KERNEL_ARGUMENTS];
    uint32_t block_count, thread_count;
    bool is_early;
    struct block blocks[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over all that follows */

static struct {
    struct grid *grid;
    struct block *block;
    struct warp *warp;
    bool descends; /* through the lanes */
    int meetings_left, accesses_per_run;
    jmp_buf scheduler;
} turn;

static struct block *shared_owner;
static SLIST_HEAD(, coroutine) idle_coroutines;
struct coordinates threadIdx, blockIdx, blockDim, gridDim;
int thread_accesses_left;

static uint32_t random_below(uint32_t limit)
{
    static uint64_t state;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((state >> 32) * limit >> 32);
}

static void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        abort();
    return memory;
}

void thread_trap(const char *reason)
{
    fprintf(stderr, "%s, block %u, thread %u: %s\n", turn.grid->kernel->name, blockIdx.x,
            threadIdx.x, reason);
    abort();
}

/* ---- Coroutines ---- */

static uint32_t own_lane(void)
{
    return threadIdx.x % WARP_SIZE;
}

static void run_threads(void);

static _Noreturn void start_coroutine(void)
{
    static char *stacks;
    static size_t stacks_left;
    static ucontext_t context;
    if (!stacks_left) {
        stacks_left = STACKS_PER_MAPPING;
        stacks = mmap(NULL, stacks_left * STACK_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    }
    if (stacks == MAP_FAILED || getcontext(&context))
        abort();
    char *stack = stacks + --stacks_left * STACK_BYTES;
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES - sizeof(struct coroutine)};
    turn.warp->coroutines[own_lane()] = (struct coroutine *)(stack + context.uc_stack.ss_size);
    makecontext(&context, run_threads, 0);
    setcontext(&context);
    abort();
}

/* Goes to the warp's next ready thread, or else back to the scheduler. */
static _Noreturn void resume_next(void)
{
    struct warp *warp = turn.warp;
    if (!warp->ready)
        _longjmp(turn.scheduler, 1);
    uint32_t lane = turn.descends ? 31 - __builtin_clz(warp->ready) : __builtin_ctz(warp->ready);
    warp->ready &= ~(1u << lane);
    threadIdx.x += lane - own_lane();
    thread_accesses_left = turn.accesses_per_run;
    if (!warp->coroutines[lane]) {
        if (SLIST_EMPTY(&idle_coroutines))
            start_coroutine();
        warp->coroutines[lane] = SLIST_FIRST(&idle_coroutines);
        SLIST_REMOVE_HEAD(&idle_coroutines, link);
    }
    _longjmp(warp->coroutines[lane]->context, 1);
}

static void suspend(void)
{
    if (!_setjmp(turn.warp->coroutines[own_lane()]->context))
        resume_next();
}

static void run_threads(void)
{
    for (;; suspend()) {
        turn.grid->kernel->run_thread(turn.grid->arguments);
        turn.block->live_threads--;
        SLIST_INSERT_HEAD(&idle_coroutines, turn.warp->coroutines[own_lane()], link);
    }
}

void thread_yield(void)
{
    turn.warp->yielded |= 1u << own_lane();
    suspend();
}

void thread_sleep(void)
{
    turn.block->sleeps++;
    thread_yield();
}

void thread_await_previous_kernel(void)
{
    while (turn.grid->is_early)
        thread_yield();
}

void block_let_next_kernel_start(void)
{
    turn.block->lets_next_start = true;
}

bool block_shares(const void *address)
{
    return (uintptr_t)address - (uintptr_t)shared_start < SHARED_BYTES;
}

/* ---- Where threads meet ---- */

/* Returns whether this thread is the warp's last to arrive. */
static bool arrive(struct warp *warp, uint32_t operation, uint32_t value)
{
    if (!warp->arrived) {
        warp->operation = operation;
        warp->partial = value;
    } else if (operation != warp->operation) {
        thread_trap("the threads of a warp meet at different operations");
    } else if (operation != WARP_MIN && operation != WARP_MAX) {
        warp->partial |= value;
    } else if ((value < warp->partial) == (operation == WARP_MIN)) {
        warp->partial = value;
    }
    warp->arrived |= 1u << own_lane();
    if (warp->arrived != warp->members)
        return false;
    warp->arrived = 0;
    warp->result = warp->partial;
    warp->meetings++;
    return true;
}

static void release(struct warp *warp)
{
    if (warp == turn.warp && --turn.meetings_left > 0)
        warp->ready = warp->members;
    else
        warp->yielded = warp->members;
}

uint32_t warp_reduce(enum warp_operation operation, uint32_t value)
{
    struct warp *warp = turn.warp;
    if (arrive(warp, operation, value))
        release(warp);
    suspend();
    return warp->result;
}

uint64_t warp_shuffle(uint64_t value, uint32_t source_lane)
{
    uint64_t *values = turn.warp->shuffled[turn.warp->meetings % 2];
    values[own_lane()] = value;
    warp_reduce(WARP_SHUFFLE, 0);
    return values[source_lane % WARP_SIZE];
}

/* As on a GPU, a barrier counts whole warps. */
static void arrive_at_barrier(struct barrier *barrier, uint32_t threads, bool waits)
{
    struct warp *warps = turn.block->warps;
    if (barrier->arrived && barrier->threads != threads)
        thread_trap("warps disagree about the size of a barrier");
    barrier->threads = threads;
    barrier->arrived += __builtin_popcount(turn.warp->members);
    barrier->any |= turn.warp->result;
    if (waits)
        barrier->waiting |= 1u << (turn.warp - warps);
    else
        release(turn.warp);
    if (barrier->arrived < threads)
        return;
    for (uint32_t waiting = barrier->waiting; waiting; waiting &= waiting - 1) {
        warps[__builtin_ctz(waiting)].result = barrier->any;
        release(&warps[__builtin_ctz(waiting)]);
    }
    *barrier = (struct barrier){0};
}

bool block_barrier(uint32_t index, uint32_t threads, bool waits, bool vote)
{
    struct warp *warp = turn.warp;
    if (index >= BARRIERS)
        thread_trap("there is no such barrier");
    if (arrive(warp, WARP_SHUFFLE + 1 + index, vote))
        arrive_at_barrier(&turn.block->barriers[index], threads, waits);
    suspend();
    return warp->result;
}

/* ---- The scheduler ---- */

static void swap_in_shared_memory(struct block *block)
{
    if (shared_owner == block)
        return;
    if (shared_owner && shared_owner->live_threads)
        memcpy(shared_owner->shared, shared_start, SHARED_BYTES);
    memcpy(shared_start, block->shared, SHARED_BYTES);
    shared_owner = block;
}

/* Now and then a whole warp or one thread is delayed, which opens windows for races. */
static void choose_delay(struct warp *warp)
{
    if (warp->turns_of_delay) {
        warp->turns_of_delay--;
    } else if (random_below(16)) {
        warp->delayed = 0;
    } else {
        warp->delayed = random_below(2) ? ~0u : 1u << random_below(WARP_SIZE);
        warp->turns_of_delay = random_below(1u << random_below(7));
    }
}

/* Most turns are long, which is fast. */
static void give_turn(struct warp *warp)
{
    turn.warp = warp;
    turn.descends = random_below(2);
    turn.meetings_left = 1 + (int)random_below(16);
    turn.accesses_per_run = random_below(8) ? 256 : (int)random_below(8);
    warp->ready = warp->yielded & ~warp->delayed;
    warp->yielded &= warp->delayed;
    if (!_setjmp(turn.scheduler))
        resume_next();
}

static void step_block(struct block *block)
{
    uint32_t warps = (blockDim.x + WARP_SIZE - 1) / WARP_SIZE, first = random_below(warps);
    bool is_stuck = true;
    turn.block = block;
    swap_in_shared_memory(block);
    for (uint32_t i = 0; i < warps; i++) {
        threadIdx.x = (first + i) % warps * WARP_SIZE;
        struct warp *warp = &block->warps[threadIdx.x / WARP_SIZE];
        is_stuck &= !warp->yielded;
        choose_delay(warp);
        if (warp->yielded & ~warp->delayed)
            give_turn(warp);
    }
    if (is_stuck)
        thread_trap("deadlock: threads wait at a barrier that others of the block never reach");
}

static bool run_grid(struct grid *grid, bool is_early, bool until_asleep)
{
    bool has_ended = true;
    pthread_mutex_lock(&lock);
    turn.grid = grid;
    grid->is_early = is_early;
    gridDim = (struct coordinates){grid->block_count, 1, 1};
    blockDim = (struct coordinates){grid->thread_count, 1, 1};
    uint32_t first = random_below(grid->block_count);
    for (uint32_t i = 0; i < grid->block_count; i++) {
        blockIdx.x = (first + i) % grid->block_count;
        struct block *block = &grid->blocks[blockIdx.x];
        for (block->sleeps = 0; block->sleeps < block->live_threads;) {
            step_block(block);
            if (!until_asleep)
                break;
        }
        if (!block->live_threads && shared_owner == block)
            shared_owner = NULL;
        has_ended &= !block->live_threads;
    }
    pthread_mutex_unlock(&lock);
    return has_ended;
}

bool grid_step(struct grid *grid, bool is_early)
{
    return run_grid(grid, is_early, false);
}

bool grid_run_until_asleep(struct grid *grid)
{
    return run_grid(grid, false, true);
}

bool grid_lets_next_start(const struct grid *grid)
{
    for (const struct block *block = grid->blocks; block < grid->blocks + grid->block_count;
         block++)
        if (block->live_threads && !block->lets_next_start)
            return false;
    return true;
}

struct grid *grid_create(const struct host_kernel *kernel, uint32_t blocks, uint32_t threads,
                         void *const *arguments)
{
    if (!blocks || !threads || threads > MAX_WARPS * WARP_SIZE)
        return NULL;
    struct grid *grid = allocate(sizeof *grid + blocks * sizeof *grid->blocks);
    *grid = (struct grid){kernel, .block_count = blocks, .thread_count = threads};
    for (size_t i = 0; i < MAX_KERNEL_ARGUMENTS && kernel->argument_bytes[i]; i++)
        grid->arguments[i] =
            memcpy(allocate(kernel->argument_bytes[i]), arguments[i], kernel->argument_bytes[i]);
    for (struct block *block = grid->blocks; block < grid->blocks + blocks; block++) {
        block->live_threads = threads;
        block->shared = memset(allocate(SHARED_BYTES + 1), POISON, SHARED_BYTES);
        for (uint32_t first = 0; first < threads; first += WARP_SIZE) {
            struct warp *warp = &block->warps[first / WARP_SIZE];
            warp->members = threads - first < WARP_SIZE ? (1u << (threads - first)) - 1 : ~0u;
            warp->yielded = warp->members;
        }
    }
    return grid;
}

void grid_destroy(struct grid *grid)
{
    for (size_t i = 0; i < MAX_KERNEL_ARGUMENTS; i++)
        free(grid->arguments[i]);
    for (uint32_t i = 0; i < grid->block_count; i++)
        free(grid->blocks[i].shared);
    free(grid);
}

const struct host_kernel *host_kernel_find(const char *name)
{
    for (const struct host_kernel *kernel = kernels_start; kernel != kernels_end; kernel++)
        if (strcmp(kernel->name, name) == 0)
            return kernel;
    return NULL;
}

const struct host_kernel *host_kernel_of(const void *handle)
{
    for (const struct host_kernel *kernel = kernels_start; kernel != kernels_end; kernel++)
        if (kernel == handle)
            return kernel;
    return NULL;
}
