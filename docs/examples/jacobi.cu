/* Jacobi iteration on a torus, with the whole solve in one kernel. Each rank has a band of rows,
 * and puts its edge rows into its neighbours' halos after each sweep. */
#include "example.cuh"

constexpr int rows = 64, columns = 256, sweeps = 100, blocks = 8;

enum side { ABOVE, BELOW };

/* What the neighbours see. Rows 0 and rows + 1 are the halos. */
struct band {
    float cells[2][rows + 2][columns];
    uint64_t sweeps_done[2]; /* from each side */
    uint64_t arrivals;
};

struct neighbours {
    chorale::channel to[2];
};

__host__ __device__ float relax(const float *above, const float *row, const float *below, int x)
{
    return (above[x] + below[x] + row[(x + 1) % columns] + row[(x + columns - 1) % columns]) / 4;
}

/* A neighbour signals a sweep only after it has received the previous one's signal. So by the time
 * that a halo or an edge row is written again, the other end has finished with it. */
__device__ bool exchange_edge(band *own, const chorale::channel &to, side side, int sweep)
{
    auto offset_of = [=](const void *field) { return (const char *)field - (const char *)own; };
    auto *cells = own->cells[sweep % 2];
    return chorale::put_signal(chorale::this_block(), to,
                               offset_of(cells[side == ABOVE ? rows + 1 : 0]),
                               cells[side == ABOVE ? 1 : rows], sizeof *cells,
                               offset_of(&own->sweeps_done[!side]), sweep) &&
           chorale::wait(chorale::this_block(), to, offset_of(&own->sweeps_done[side]), sweep);
}

__global__ void solve(band *own, const __grid_constant__ neighbours next)
{
    for (int sweep = 1; sweep <= sweeps; sweep++) {
        auto *before = own->cells[(sweep - 1) % 2], *after = own->cells[sweep % 2];
        for (int y = 1 + blockIdx.x; y <= rows; y += blocks)
            after[y][threadIdx.x] = relax(before[y - 1], before[y], before[y + 1], threadIdx.x);
        if (!chorale::grid_barrier(next.to[0], &own->arrivals) ||
            (blockIdx.x < 2 && !exchange_edge(own, next.to[blockIdx.x], side(blockIdx.x), sweep)) ||
            !chorale::grid_barrier(next.to[0], &own->arrivals))
            return;
    }
    if (blockIdx.x == 0)
        chorale::quiet(chorale::this_block(), next.to, 2);
}

static std::vector<float> solve_on_host(std::vector<float> cells, int height)
{
    std::vector<float> after(cells.size());
    auto row = [&](int y) { return &cells[(y + height) % height * columns]; };
    for (int sweep = 0; sweep < sweeps; sweep++, cells.swap(after))
        for (int y = 0; y < height; y++)
            for (int x = 0; x < columns; x++)
                after[y * columns + x] = relax(row(y - 1), row(y), row(y + 1), x);
    return cells;
}

int main(int argc, char **argv)
{
    job job(&argc, &argv);
    int height = job.size * rows, first = job.rank * rows;
    std::vector<float> start(height * columns), result(rows * columns);
    for (size_t i = 0; i < start.size(); i++)
        start[i] = float(i * 2654435761u % 1009);

    band *own = job.allocate<band>();
    for (int y = 0; y < rows + 2; y++)
        job.copy(own->cells[0][y], &start[(first + y - 1 + height) % height * columns],
                 sizeof **own->cells);
    neighbours next;
    job.connect(own, sizeof *own, {(job.rank + job.size - 1) % job.size, (job.rank + 1) % job.size},
                next.to);
    solve<<<blocks, columns, 0, job.stream>>>(own, next);
    check(cudaGetLastError());
    job.wait();
    job.copy(result.data(), own->cells[sweeps % 2][1], result.size() * sizeof(float));

    std::vector<float> wanted = solve_on_host(start, height);
    int wrong = 0;
    for (size_t i = 0; i < result.size(); i++)
        wrong += result[i] != wanted[first * columns + i];
    return job.finish("jacobi", wrong);
}
