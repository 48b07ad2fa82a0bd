/* Adds the residual to an allreduce's sums, and normalises the rows. A block takes a row at a time.
 * The kernels start while the allreduce runs. A long allreduce tells its progress, and then only
 * the last rows are left when it ends. */
#include "collectives/gpu/norm_values.cuh"

namespace
{

using chorale::vector_bytes;

static_assert(NORM_VECTOR_BYTES == vector_bytes);
enum : uint32_t { squares_barrier = 1, row_barrier };
constexpr uint32_t no_row = UINT32_MAX;

/* A thread's part of a row. `Grain` is the widest access that the alignment allows. */
template <typename Format, int Vectors, int Grain>
struct row_part : norm_values<Format, Vectors> {
    static constexpr uint32_t warp_bytes = Vectors * warp_size * vector_bytes;

    /* Where the part lies for the warp with that number. */
    struct place {
        uint32_t warp, row_bytes;

        __device__ __forceinline__ chorale::share<norm_vector, Grain> share(int v) const
        {
            return {warp * warp_bytes + warp_index(v) * vector_bytes, Grain, row_bytes};
        }
    };

    __device__ __forceinline__ void load(const char *row, place place, uint64_t policy)
    {
#pragma unroll
        for (int v = 0; v < Vectors; v++)
            place.share(v).load(chorale::place{const_cast<char *>(row), policy}, this->of[v]);
    }

    /* Through L1, for what every block reads. */
    __device__ __forceinline__ void load_cached(const char *row, place place)
    {
#pragma unroll
        for (int v = 0; v < Vectors; v++) {
            uint4 vector = {};
            place.share(v).each_grain([&](int, uint32_t offset) {
                vector = __ldg(reinterpret_cast<const uint4 *>(row + offset));
            });
            memcpy(this->of[v], &vector, sizeof vector);
        }
    }

    __device__ __forceinline__ void store(char *row, place place, uint64_t policy) const
    {
#pragma unroll
        for (int v = 0; v < Vectors; v++)
            place.share(v).store(chorale::place{row, policy}, this->of[v]);
    }
};

/* A row that `threads` hold in their registers. */
template <typename Part>
class held_row
{
  public:
    __device__ __forceinline__ held_row(const norm_args &args, typename Part::place place,
                                        uint32_t row, uint64_t policy)
        : args(args), place(place), offset(uint64_t{row} * args.row_bytes), policy(policy)
    {
    }

    /* Loads what the allreduce does not write. */
    __device__ __forceinline__ void load_residual()
    {
        each_vector([&](int v, auto share, bool adds) {
            share.only_if(adds).load(at(args.residual), residuals.of[v]);
        });
    }

    __device__ __forceinline__ void load_sums()
    {
        each_vector([&](int v, auto share, bool adds) {
            share.load(at(adds ? args.sums : args.residual), values.of[v]);
        });
    }

    /* A thread that `skips` stores nothing. */
    __device__ __forceinline__ void normalise(uint32_t threads, bool skips, Part &weights)
    {
        __shared__ float squares[warp_size];
        each_vector([&](int v, auto share, bool adds) {
            if (adds)
                values.add(v, residuals);
            share.only_if(adds && !skips).store(at(args.residual), values.of[v]);
        });
        const float own = values.sum_of_squares();
        if (thread_in_warp() == 0)
            squares[place.warp] = own;
        ptx::barrier_wait(squares_barrier, threads);
        values.keep_packed();
        weights.keep_packed();
        values.scale(scale_of_row<warp_size>(args, squares, threads / warp_size), weights);
        each_vector([&](int v, auto share, bool) {
            share.only_if(!skips).store(at(args.sums), values.of[v]);
        });
    }

  private:
    const norm_args &args;
    const typename Part::place place;
    const uint64_t offset, policy;
    Part values, residuals;

    __device__ __forceinline__ chorale::place at(char *buffer) const
    {
        return {buffer + offset, policy};
    }

    template <typename Body>
    __device__ __forceinline__ void each_vector(Body body) const
    {
#pragma unroll
        for (int v = 0; v < sizeof values / vector_bytes; v++)
            body(v, place.share(v),
                 offset + place.share(v).first - args.unadded.offset < args.unadded.bytes);
    }
};

/* ---- A block for each row, once the allreduce has ended ---- */

/* The allreduce has waited for all before it, so only what it writes is not ready at the start.
 * To look for an abort after the wait, or past L1, would add up to 0.5 us. So a call that aborts
 * midway may still be normalised, but none that is queued behind it. */
template <typename Part>
__device__ __forceinline__ void normalise_short_row(const norm_args &args)
{
    const typename Part::place place = {threadIdx.x / warp_size, args.row_bytes};
    held_row<Part> row(args, place, blockIdx.x, ptx::cache_policy(false));
    Part weights;
    weights.load_cached(args.weights, place);
    row.load_residual();
    const bool skips = __ldg(&args.state.workers->dead);
    ptx::await_previous_kernel();
    ptx::let_next_kernel_start();
    row.load_sums();
    row.normalise(blockDim.x, skips, weights);
}

/* A row of any width and alignment, which it goes through twice. */
template <typename Part>
__device__ __forceinline__ void normalise_any_row(const norm_args &args)
{
    constexpr uint32_t most = CHORALE_MAX_NORM_WIDTH * sizeof(float) / Part::warp_bytes;
    __shared__ float squares[most];
    const uint64_t offset = uint64_t{blockIdx.x} * args.row_bytes,
                   policy = ptx::cache_policy(false);
    const uint32_t warps = (args.row_bytes - 1) / Part::warp_bytes + 1;
    auto each_part = [&](auto body) {
#pragma unroll 1
        for (uint32_t warp = threadIdx.x / warp_size; warp < warps; warp += blockDim.x / warp_size)
            body(typename Part::place{warp, args.row_bytes});
    };
    ptx::await_previous_kernel();
    ptx::let_next_kernel_start();
    if (has_aborted(args.state))
        return;
    Part residuals, others;
    each_part([&](auto place) {
        residuals.load(args.residual + offset, place, policy);
        others.load(args.sums + offset, place, policy);
        residuals.add(0, others);
        residuals.store(args.residual + offset, place, policy);
        const float own = residuals.sum_of_squares();
        if (thread_in_warp() == 0)
            squares[place.warp] = own;
    });
    __syncthreads();
    const float scale = scale_of_row<most>(args, squares, warps);
    each_part([&](auto place) {
        residuals.load(args.residual + offset, place, policy);
        others.load(args.weights, place, policy);
        residuals.scale(scale, others);
        residuals.store(args.sums + offset, place, policy);
    });
}

/* ---- A few blocks beside the allreduce, whose last warps find the rows that are ready ---- */

/* The tiles of all parts are counted in turn. */
__device__ __forceinline__ uint64_t start_of_tile(const norm_args &args, uint32_t tile)
{
    const output_progress &sums = args.progress;
    return min(tile / sums.workers * sums.part_bytes +
                   min(tile % sums.workers * sums.tile_bytes, sums.part_bytes),
               uint64_t{args.rows} * args.row_bytes);
}

/* A row, and how many slices a block of the allreduce must have finished for it. A row that reaches
 * its tile's last slice has 0, and waits for the whole call. */
struct awaited_row {
    uint32_t row, block, slices;
};

/* The allreduce fills all tiles at once, so the order is the first row that starts in each, then
 * the second, and so on. */
__device__ __forceinline__ awaited_row row_in_order(const norm_args &args, uint64_t index)
{
    const uint32_t tile = index % args.tiles;
    const uint64_t start = start_of_tile(args, tile), end = start_of_tile(args, tile + 1);
    const uint64_t row = (start + args.row_bytes - 1) / args.row_bytes + index / args.tiles;
    const uint64_t slices =
        ((row + 1) * args.row_bytes - start - 1) / args.progress.slice_bytes + 1;
    return {row * args.row_bytes < end ? static_cast<uint32_t>(row) : no_row,
            tile % args.progress.workers,
            slices * args.progress.slice_bytes < end - start ? static_cast<uint32_t>(slices) : 0};
}

/* P3. Only an abort can keep the allreduce from finishing, so that alone ends the wait. */
__device__ __forceinline__ bool await_slices(const norm_args &args, uint32_t block, uint32_t slices)
{
    if (!slices) {
        ptx::await_previous_kernel();
        return !has_aborted(args.state);
    }
    const uint64_t *count = &args.progress.blocks[block].of_step[threadIdx.x % PROGRESS_STEPS];
    for (;; pause_briefly()) {
        const bool ends = has_aborted(args.state), is_ready = ptx::load_acquire(count) >= slices;
        if (__any_sync(whole_warp, ends))
            return false;
        if (__all_sync(whole_warp, is_ready))
            return true;
    }
}

/* Each thread works out one of the next rows, as that takes several divisions. */
template <typename Hand>
__device__ __forceinline__ void find_rows(const norm_args &args, Hand hand_over)
{
    const uint64_t count = args.tiles * ((args.progress.tile_bytes - 1) / args.row_bytes + 1);
    for (uint64_t first = blockIdx.x; first < count; first += warp_size * gridDim.x) {
        const awaited_row own = row_in_order(args, first + thread_in_warp() * gridDim.x);
        for (uint32_t left = __ballot_sync(whole_warp, own.row != no_row); left; left &= left - 1) {
            auto next = [&](uint32_t field) {
                return __shfl_sync(whole_warp, field, __ffs(left) - 1);
            };
            if (!await_slices(args, next(own.block), next(own.slices)))
                return;
            hand_over(next(own.row));
        }
    }
}

template <typename Part>
__device__ __forceinline__ void normalise_finished_rows(const norm_args &args)
{
    __shared__ uint32_t rows[2];
    const uint32_t threads = blockDim.x - warp_size;
    uint32_t turn = 0;
    if (threadIdx.x >= threads) {
        auto hand_over = [&](uint32_t row) {
            if (threadIdx.x == threads)
                rows[turn++ % 2] = row;
            ptx::barrier_wait(row_barrier, blockDim.x);
        };
        find_rows(args, hand_over);
        hand_over(no_row);
        ptx::await_previous_kernel();
        ptx::let_next_kernel_start();
        return;
    }
    /* The rows must not push the allreduce's slots out of the cache. */
    const uint64_t policy = ptx::cache_policy(true);
    const typename Part::place place = {threadIdx.x / warp_size, args.row_bytes};
    Part weights;
    weights.load(args.weights, place, ptx::cache_policy(false));
    for (;;) {
        ptx::barrier_wait(row_barrier, blockDim.x);
        const uint32_t row = rows[turn++ % 2];
        if (row == no_row)
            return;
        held_row<Part> held(args, place, row, policy);
        held.load_residual();
        held.load_sums();
        held.normalise(threads, false, weights);
    }
}

} // namespace

#define NORM_KERNEL(name, run, vectors, grain, ...) \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__) \
        chorale_##name(const __grid_constant__ norm_args args) \
    { \
        with_common_format(args.type, [&](auto format) { \
            using Format = decltype(format); \
            run<row_part<Format, vectors, grain>>(args); \
        }); \
    }

NORM_KERNEL(any_norm, normalise_any_row, 1, sizeof(typename Format::stored), NORM_THREADS)
NORM_KERNEL(overlapped_norm, normalise_finished_rows, OVERLAPPED_NORM_VECTORS, vector_bytes,
            NORM_THREADS / OVERLAPPED_NORM_VECTORS + warp_size, OVERLAPPED_NORM_VECTORS)

/* A small call starts with a cold instruction cache, where a choice of types would add 0.3 us. */
#define ALIGNED_NORM_KERNEL(name, Format) \
    extern "C" __global__ void __launch_bounds__(NORM_THREADS) \
        chorale_aligned_norm_##name(const __grid_constant__ norm_args args) \
    { \
        normalise_short_row<row_part<Format, 1, vector_bytes>>(args); \
    }

ALIGNED_NORM_KERNEL(f32, float_format<float>)
ALIGNED_NORM_KERNEL(f16, f16_format)
ALIGNED_NORM_KERNEL(bf16, bf16_format)
