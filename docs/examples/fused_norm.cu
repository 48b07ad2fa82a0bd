/* A collective of your own, on channels: allreduce, residual add and RMSNorm of a few tokens in one
 * kernel. It checks itself, and is timed beside chorale_allreduce() and a second kernel. For just
 * this job there is chorale_allreduce_rms_norm(). */
#include <cmath>
#include <cuda_bf16.h>

#include "example.cuh"

constexpr int tokens = 4, hidden = 4096, max_ranks = 8, quads = hidden / 4, calls = 200;
constexpr int fused_share = 2; /* quads for each thread, over which it spreads its set-up */
constexpr float epsilon = 1e-6f;

/* What a 16-byte packet carries. */
struct alignas(8) quad {
    __nv_bfloat16 values[4];
};

struct layer {
    quad partial[tokens][quads], residual[tokens][quads], weight[quads];
    quad sum[tokens][quads], output[tokens][quads];
    uint32_t calls[tokens]; /* in memory, because a graph freezes a kernel's arguments */
};

/* Every call receives from every peer, so no rank gets two calls ahead, and two alternating sets of
 * packet areas are enough. */
constexpr size_t area_bytes = chorale::packet_area_bytes(sizeof(quad[quads]));

struct inbox {
    char areas[2][max_ranks][tokens][area_bytes];
};

struct peers {
    chorale::channel to[max_ranks];
    int rank, size;
    bool holds_rows; /* some channel reads its source later */
};

template <int Threads>
__device__ float sum_over_block(float value)
{
    __shared__ float by_warp[Threads / 32];
    for (int distance = 16; distance; distance /= 2)
        value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0)
        by_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = 0;
    for (float part : by_warp)
        value += part;
    return value;
}

/* A block takes a token. `sum_at(k, index)` gives the sum for a thread's k-th quad. */
template <int Share, typename SumAt>
__device__ void add_and_norm(layer *layer, SumAt sum_at)
{
    constexpr int threads = quads / Share;
    quad residuals[Share], weights[Share];
    for (int k = 0; k < Share; k++) {
        residuals[k] = layer->residual[blockIdx.x][k * threads + threadIdx.x];
        weights[k] = layer->weight[k * threads + threadIdx.x];
    }
    float values[Share][4], squares = 0;
#pragma unroll
    for (int k = 0; k < Share; k++) {
        quad sum = sum_at(k, k * threads + threadIdx.x);
        for (int i = 0; i < 4; i++) {
            values[k][i] = float(sum.values[i]) + float(residuals[k].values[i]);
            squares += values[k][i] * values[k][i];
        }
    }
    float scale = rsqrtf(sum_over_block<threads>(squares) / hidden + epsilon);
    for (int k = 0; k < Share; k++) {
        quad output;
        for (int i = 0; i < 4; i++)
            output.values[i] = values[k][i] * scale * float(weights[k].values[i]);
        layer->output[blockIdx.x][k * threads + threadIdx.x] = output;
    }
}

__global__ void __launch_bounds__(quads) norm_alone(layer *layer)
{
    add_and_norm<1>(layer, [=](int, int index) { return layer->sum[blockIdx.x][index]; });
}

/* After a failure its output is undefined, and the communicator's status says so. */
template <int Ranks>
__global__ void __launch_bounds__(quads / fused_share)
    fused(layer *layer, const __grid_constant__ peers peers)
{
    chorale_crew block = chorale::this_block();
    const quad *row = layer->partial[blockIdx.x];
    quad own[fused_share];
    for (int k = 0; k < fused_share; k++)
        own[k] = row[k * blockDim.x + threadIdx.x];
    uint32_t call = layer->calls[blockIdx.x], flag = call | 0x80000000u;
    auto area_of = [=](int rank) {
        return ((call % 2 * max_ranks + rank) * tokens + blockIdx.x) * area_bytes;
    };
    if (!chorale::send_packets_to_all<16, Ranks>(block, peers.to, peers.size, area_of(peers.rank),
                                                 row, sizeof(quad[quads]), flag))
        return;

    /* In rank order and in floats, as the library sums, so that every rank gets the same bits. */
    add_and_norm<fused_share>(layer, [&](int k, int index) {
        uint2 parts[Ranks] = {};
        chorale::read_packet_from_all<16>(peers.to, peers.size, area_of, index, flag, parts);
        float sums[4] = {};
#pragma unroll
        for (int peer = 0; peer < Ranks; peer++) {
            quad part = own[k];
            if (peer != peers.rank)
                memcpy(&part, &parts[peer], sizeof part);
            for (int i = 0; i < 4; i++)
                sums[i] += float(part.values[i]);
        }
        return quad{{sums[0], sums[1], sums[2], sums[3]}};
    });
    if (threadIdx.x == 0)
        layer->calls[blockIdx.x] = call + 1;
    if (peers.holds_rows)
        chorale::quiet(block, peers.to, peers.size);
}

/* Small multiples of 1/16, so that the sums are exact. */
static float input_of(int seed, int index)
{
    return float((index * 37 + seed * 11 + index / hidden) % 31 - 15) / 16;
}

static void fill(const job &job, void *to, size_t count, int seed)
{
    std::vector<__nv_bfloat16> values(count);
    for (size_t i = 0; i < count; i++)
        values[i] = input_of(seed, int(i));
    job.copy(to, values.data(), count * sizeof values[0]);
}

static int count_wrong(const job &job, layer *layer)
{
    std::vector<__nv_bfloat16> output(tokens * hidden);
    job.copy(output.data(), layer->output, sizeof layer->output);
    int wrong = 0;
    for (int start = 0; start < tokens * hidden; start += hidden) {
        double values[hidden] = {}, squares = 0;
        for (int i = 0; i < hidden; i++) {
            for (int seed = 1; seed < job.size + 2; seed++)
                values[i] += input_of(seed, start + i);
            squares += values[i] * values[i];
        }
        for (int i = 0; i < hidden; i++) {
            double wanted = values[i] / std::sqrt(squares / hidden + epsilon) * input_of(0, i);
            wrong += !(std::fabs(float(output[start + i]) - wanted) <= std::fabs(wanted) / 128);
        }
    }
    return wrong;
}

/* The slowest rank's time for a step in a graph, in the best of several replays. */
template <typename Step>
static double time_us(const job &job, Step step)
{
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    check(cudaStreamBeginCapture(job.stream, cudaStreamCaptureModeThreadLocal));
    for (int call = 0; call < calls; call++)
        step();
    check(cudaStreamEndCapture(job.stream, &graph));
    check(cudaGraphInstantiate(&replay, graph));
    double best_s = INFINITY;
    for (int round = 0; round < 5; round++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double took_s = -MPI_Wtime();
        check(cudaGraphLaunch(replay, job.stream));
        job.wait();
        took_s += MPI_Wtime();
        MPI_Allreduce(MPI_IN_PLACE, &took_s, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        best_s = std::fmin(best_s, took_s);
    }
    check(cudaGraphExecDestroy(replay));
    check(cudaGraphDestroy(graph));
    return best_s * 1e6 / calls;
}

int main(int argc, char **argv)
{
    job job(&argc, &argv);
    require(job.size <= max_ranks, "this example takes up to 8 ranks");
    layer *own = job.allocate<layer>();
    fill(job, own->weight, hidden, 0);
    fill(job, own->residual, tokens * hidden, 1);
    fill(job, own->partial, tokens * hidden, 2 + job.rank);

    peers peers = {{}, job.rank, job.size};
    std::vector<int> ranks;
    for (int rank = 0; rank < job.size; rank++)
        ranks.push_back(rank);
    job.connect(job.allocate<inbox>(), sizeof(inbox), ranks, peers.to);
    for (int rank : ranks)
        peers.holds_rows |= peers.to[rank].path != CHORALE_PATH_MAPPED;

    auto kernel = job.size <= 2 ? fused<2> : job.size <= 4 ? fused<4> : fused<max_ranks>;
    double fused_us =
        time_us(job, [&] { kernel<<<tokens, quads / fused_share, 0, job.stream>>>(own, peers); });
    int wrong = count_wrong(job, own);
    fill(job, own->output, tokens * hidden, 0);
    double apart_us = time_us(job, [&] {
        check(chorale_allreduce(own->partial, own->sum, tokens * hidden, CHORALE_BFLOAT16,
                                CHORALE_SUM, job.comm, job.stream));
        norm_alone<<<tokens, quads, 0, job.stream>>>(own);
    });
    wrong += count_wrong(job, own);
    if (job.rank == 0)
        printf("# %d ranks: %.2f us fused, %.2f us apart\n", job.size, fused_us, apart_us);
    return job.finish("fused_norm", wrong);
}
