#include "conjugate_gradient.h"

constexpr int threads = 256;

static __global__ void laplace(const double *x, int count, double *y)
{
    if (int i = blockIdx.x * threads + threadIdx.x; i < count)
        y[i] = laplace_at(x, i);
}

/* One block and a fixed order, so that every run gives the same bits. */
static __global__ void dot(const double *x, const double *y, int count, double *result)
{
    __shared__ double sums[threads];
    sums[threadIdx.x] = 0;
    for (int i = threadIdx.x; i < count; i += threads)
        sums[threadIdx.x] += x[i] * y[i];
    for (int half = threads / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0)
        *result = sums[0];
}

static __global__ void combine(double a, const double *x, double b, int count, double *y)
{
    if (int i = blockIdx.x * threads + threadIdx.x; i < count)
        y[i] = a * x[i] + b * y[i];
}

const arithmetic *gpu_arithmetic(int device)
{
    static const arithmetic launches = {
        [](const double *x, int count, double *y) {
            laplace<<<count / threads + 1, threads>>>(x, count, y);
        },
        [](const double *x, const double *y, int count, double *result) {
            dot<<<1, threads>>>(x, y, count, result);
        },
        [](double a, const double *x, double b, int count, double *y) {
            combine<<<count / threads + 1, threads>>>(a, x, b, count, y);
        }};
    return cudaSetDevice(device) == cudaSuccess ? &launches : nullptr;
}
