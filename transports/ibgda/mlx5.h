/* rdma-core's direct verbs for mlx5, opened at run time. */
#ifndef TRANSPORTS_IBGDA_MLX5_H
#define TRANSPORTS_IBGDA_MLX5_H

#include "transports/ib/verbs.h"

#include <infiniband/mlx5dv.h>

#define MLX5_FUNCTIONS(X) \
    X(mlx5dv_is_supported) \
    X(mlx5dv_init_obj)

extern struct mlx5 {
    MLX5_FUNCTIONS(DYNLIB_FIELD)
} mlx5;

chorale_status mlx5_load(void);

/* Describes a completion in error. */
chorale_status mlx5_fail_completion(const struct mlx5_err_cqe *completion, const char *port_name);

#endif
