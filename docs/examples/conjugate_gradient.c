/* Solves Poisson's equation by conjugate gradients, on CPU or GPU ranks. Each rank has a band of
 * the grid's rows. A group exchanges the halos, and allreduce finishes the dot products.
 *
 * usage: mpirun -n 4 conjugate_gradient [host|gpu] */
#include <chorale_mpi.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "conjugate_gradient.h"

enum { ROWS = 128, MAX_STEPS = 2000 };

struct solver {
    chorale_comm *comm;
    const struct arithmetic *arithmetic;
    int rank, size, device;
    int first, count; /* of this rank's values */
    double *scalar;
};

static void require(int holds, const char *why_not)
{
    if (!holds) {
        fprintf(stderr, "%s\n", why_not);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void check(chorale_status status)
{
    require(status == CHORALE_OK, chorale_last_error());
}

static void host_laplace(const double *x, int count, double *y)
{
    for (int i = 0; i < count; i++)
        y[i] = laplace_at(x, i);
}

static void host_dot(const double *x, const double *y, int count, double *result)
{
    *result = 0;
    for (int i = 0; i < count; i++)
        *result += x[i] * y[i];
}

static void host_combine(double a, const double *x, double b, int count, double *y)
{
    for (int i = 0; i < count; i++)
        y[i] = a * x[i] + b * y[i];
}

static const struct arithmetic *arithmetic_for(int device)
{
    static const struct arithmetic host = {host_laplace, host_dot, host_combine};
    if (device == CHORALE_DEVICE_HOST)
        return &host;
#ifdef CHORALE_WITH_CUDA
    return gpu_arithmetic(device);
#else
    return NULL;
#endif
}

/* y = A x. The halos at the grid's edges stay zero. */
static void multiply(const struct solver *s, double *x, double *y)
{
    double *end = x + s->count;
    check(chorale_group_begin());
    if (s->rank > 0) {
        check(chorale_send(x, COLUMNS, CHORALE_FLOAT64, s->rank - 1, s->comm, NULL));
        check(chorale_recv(x - COLUMNS, COLUMNS, CHORALE_FLOAT64, s->rank - 1, s->comm, NULL));
    }
    if (s->rank < s->size - 1) {
        check(chorale_send(end - COLUMNS, COLUMNS, CHORALE_FLOAT64, s->rank + 1, s->comm, NULL));
        check(chorale_recv(end, COLUMNS, CHORALE_FLOAT64, s->rank + 1, s->comm, NULL));
    }
    check(chorale_group_end());
    s->arithmetic->laplace(x, s->count, y);
}

/* All ranks get the same bits, so they all stop at the same step. */
static double dot(const struct solver *s, const double *x, const double *y)
{
    double result;
    s->arithmetic->dot(x, y, s->count, s->scalar);
    check(chorale_allreduce(s->scalar, s->scalar, 1, CHORALE_FLOAT64, CHORALE_SUM, s->comm, NULL));
    check(chorale_comm_sync(s->comm)); /* unlike a copy, it returns if a rank has failed */
    check(chorale_copy(&result, s->scalar, sizeof result, NULL));
    return result;
}

/* `x` starts at zero, and `r` as the right-hand side. Returns the number of steps. */
static int solve(const struct solver *s, double *x, double *r, double *p, double *q)
{
    const struct arithmetic *local = s->arithmetic;
    double squares = dot(s, r, r), goal = 1e-24 * squares, beta = 0;
    int steps = 0;
    for (; squares > goal && steps < MAX_STEPS; steps++) {
        local->combine(1, r, beta, s->count, p);
        multiply(s, p, q);
        double alpha = squares / dot(s, p, q), before = squares;
        local->combine(alpha, p, 1, s->count, x);
        local->combine(-alpha, q, 1, s->count, r);
        squares = dot(s, r, r);
        beta = squares / before;
    }
    return steps;
}

static void start(const char *where, struct solver *s)
{
    int on_gpu = strcmp(where, "gpu") == 0;
    require(on_gpu || strcmp(where, "host") == 0, "usage: conjugate_gradient [host|gpu]");
    chorale_config config = CHORALE_CONFIG_INIT;
    config.device = on_gpu ? CHORALE_DEVICE_AUTO : CHORALE_DEVICE_HOST;
    check(chorale_comm_init_mpi(MPI_COMM_WORLD, &config, &s->comm));
    check(chorale_comm_rank(s->comm, &s->rank));
    check(chorale_comm_size(s->comm, &s->size));
    check(chorale_comm_device(s->comm, &s->device));
    s->arithmetic = arithmetic_for(s->device);
    require(s->arithmetic && on_gpu == (s->device != CHORALE_DEVICE_HOST),
            "there is no usable GPU");
    require(s->size <= ROWS, "there are more ranks than rows");
    s->first = s->rank * ROWS / s->size * COLUMNS;
    s->count = (s->rank + 1) * ROWS / s->size * COLUMNS - s->first;
}

int main(int argc, char **argv)
{
    struct solver s;
    MPI_Init(&argc, &argv);
    start(argc > 1 ? argv[1] : "host", &s);

    /* Five vectors with their halos, and a scalar. */
    size_t room = (size_t)s.count + 2 * COLUMNS;
    void *memory;
    check(chorale_mem_alloc(s.device == CHORALE_DEVICE_HOST ? CHORALE_MEM_HOST : CHORALE_MEM_DEVICE,
                            s.device, (5 * room + 1) * sizeof(double), &memory));
    double *answer = (double *)memory + COLUMNS;
    double *x = answer + room, *r = x + room, *p = r + room, *q = p + room;
    s.scalar = (double *)memory + 5 * room;

    /* The right-hand side comes from a known answer. It is worked out without the halo exchange, so
     * that a fault there cannot cancel. */
    static double grid[(ROWS + 2) * COLUMNS], side[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++)
        grid[COLUMNS + i] = sin(i);
    host_laplace(grid + COLUMNS, ROWS * COLUMNS, side);
    check(chorale_copy(answer, grid + COLUMNS + s.first, s.count * sizeof *grid, NULL));
    check(chorale_copy(r, side + s.first, s.count * sizeof *side, NULL));

    int steps = solve(&s, x, r, p, q);
    s.arithmetic->combine(-1, answer, 1, s.count, x);
    double error = sqrt(dot(&s, x, x) / dot(&s, answer, answer));
    if (s.rank == 0)
        printf("%d ranks took %d steps to a relative error of %.16e\n", s.size, steps, error);
    check(chorale_comm_destroy(s.comm));
    check(chorale_mem_free(memory));
    MPI_Finalize();
    return !(error < 1e-8);
}
