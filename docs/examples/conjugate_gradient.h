/* The solver's local arithmetic, which is all that differs between CPU and GPU ranks. */
#ifndef DOCS_EXAMPLES_CONJUGATE_GRADIENT_H
#define DOCS_EXAMPLES_CONJUGATE_GRADIENT_H

#define COLUMNS 128

#ifdef __CUDACC__
#define ANYWHERE static inline __host__ __device__
#else
#define ANYWHERE static inline
#endif

/* A vector has `count` values in whole rows, and a row of halo before and after them. */
struct arithmetic {
    void (*laplace)(const double *x, int count, double *y);
    void (*dot)(const double *x, const double *y, int count, double *result);
    void (*combine)(double a, const double *x, double b, int count, double *y); /* a x + b y */
};

ANYWHERE double laplace_at(const double *x, int i)
{
    double left = i % COLUMNS ? x[i - 1] : 0, right = (i + 1) % COLUMNS ? x[i + 1] : 0;
    return 4 * x[i] - left - right - x[i - COLUMNS] - x[i + COLUMNS];
}

#ifdef __cplusplus
extern "C" {
#endif

/* Makes the GPU current. The work goes to its default stream. NULL if that fails. */
const struct arithmetic *gpu_arithmetic(int device);

#ifdef __cplusplus
}
#endif

#endif
