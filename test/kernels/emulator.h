/* Runs CUDA kernels that the host's compiler has built; cuda.cuh is the kernels' side.
 *
 * Each GPU thread is a coroutine. Warps take turns of random length and sit some out, and a warp's
 * threads run one after another between the points where they meet, so a missing barrier or wait
 * shows. The random sequence is the same in every run. Memory is sequentially consistent, so a
 * missing fence does not show.
 *
 * What would trap or hang a GPU block ends the process with a message: a misaligned access, or a
 * barrier that some threads never reach. */
#ifndef TEST_KERNELS_EMULATOR_H
#define TEST_KERNELS_EMULATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MAX_KERNEL_ARGUMENTS 3

struct host_kernel {
    const char *name;
    size_t argument_bytes[MAX_KERNEL_ARGUMENTS]; /* 0 past the last */
    void (*run_thread)(void *const *arguments);
};

/* NULL unless a file of modules/ that is linked in has the kernel. */
const struct host_kernel *host_kernel_find(const char *name);

/* NULL unless the handle came from host_kernel_find(). */
const struct host_kernel *host_kernel_of(const void *handle);

/* One launch, or NULL if no GPU would take its shape. It copies the arguments, which are as for
 * cuLaunchKernelEx(). Destroy it only once it has ended. */
struct grid *grid_create(const struct host_kernel *kernel, uint32_t blocks, uint32_t threads,
                         void *const *arguments);
void grid_destroy(struct grid *grid);

/* Offers every warp one turn, and returns whether all threads have ended. Any host thread may call
 * it. `is_early` says that a kernel before this one in its stream still runs. */
bool grid_step(struct grid *grid, bool is_early);

/* Runs each block until it has ended, or all its threads have called __nanosleep(). Returns whether
 * all have ended. It is for kernels that sleep in every wait. */
bool grid_run_until_asleep(struct grid *grid);

/* Whether every block has ended or has called ptx::let_next_kernel_start(). */
bool grid_lets_next_start(const struct grid *grid);

/* ---- For the GPU thread that is running ---- */

extern struct coordinates {
    uint32_t x, y, z;
} threadIdx, blockIdx, blockDim, gridDim;

__attribute__((noreturn)) void thread_trap(const char *reason);

/* Gives up the rest of the warp's turn. */
void thread_yield(void);
void thread_sleep(void);

/* Counts a memory access. Every polling loop makes some, and so lets other threads run. */
static inline void thread_count_access(void)
{
    extern int thread_accesses_left;
    if (--thread_accesses_left < 0)
        thread_yield();
}

void thread_await_previous_kernel(void);
void block_let_next_kernel_start(void);
bool block_shares(const void *address);

/* Every thread of the warp must make the same one of these calls. */
enum warp_operation { WARP_SYNC, WARP_VOTE, WARP_OR, WARP_MIN, WARP_MAX, WARP_SHUFFLE };
uint32_t warp_reduce(enum warp_operation operation, uint32_t value);
uint64_t warp_shuffle(uint64_t value, uint32_t source_lane);

/* Arrives at a named barrier for so many threads. If it waits, it returns whether any
 * voted true. */
bool block_barrier(uint32_t index, uint32_t threads, bool waits, bool vote);

#ifdef __cplusplus
}
#endif

#endif
