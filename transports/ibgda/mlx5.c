#include "transports/ibgda/mlx5.h"

#include <chorale/device/detail/nic_queue.h>

#define SAME(ours, theirs) _Static_assert((uint32_t)(ours) == (uint32_t)(theirs), #ours)
SAME(CHORALE_NIC_ENTRY_WORDS * 8, MLX5_SEND_WQE_BB);
SAME(CHORALE_NIC_ENTRY_WORDS * 8, sizeof(struct mlx5_cqe64));
SAME(CHORALE_NIC_WRITE, MLX5_OPCODE_RDMA_WRITE);
SAME(CHORALE_NIC_READ, MLX5_OPCODE_RDMA_READ);
SAME(CHORALE_NIC_SIGNALED, MLX5_WQE_CTRL_CQ_UPDATE);
SAME(CHORALE_NIC_FENCE, MLX5_WQE_CTRL_FENCE);
SAME(CHORALE_NIC_INLINE, MLX5_INLINE_SEG);
SAME(CHORALE_NIC_CQE_DONE, MLX5_CQE_REQ);
SAME(CHORALE_NIC_CQE_INVALID, MLX5_CQE_INVALID);
SAME(__BYTE_ORDER__, __ORDER_LITTLE_ENDIAN__);

struct mlx5 mlx5;

#define SYMBOL(name) DYNLIB_SYMBOL(mlx5, name)
static const struct dynlib_symbol symbols[] = {MLX5_FUNCTIONS(SYMBOL)};
static struct dynlib library =
    DYNLIB("libmlx5.so.1", "mlx5 library", symbols, CHORALE_ERR_UNAVAILABLE, NULL);

chorale_status mlx5_load(void)
{
    return dynlib_open(&library);
}

static enum ibv_wc_status status_of(uint8_t syndrome)
{
    switch (syndrome) {
    case MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR:
        return IBV_WC_LOC_LEN_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR:
        return IBV_WC_LOC_QP_OP_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_PROT_ERR:
        return IBV_WC_LOC_PROT_ERR;
    case MLX5_CQE_SYNDROME_WR_FLUSH_ERR:
        return IBV_WC_WR_FLUSH_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR:
        return IBV_WC_REM_INV_REQ_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR:
        return IBV_WC_REM_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_OP_ERR:
        return IBV_WC_REM_OP_ERR;
    case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR:
        return IBV_WC_RETRY_EXC_ERR;
    default:
        return IBV_WC_GENERAL_ERR;
    }
}

chorale_status mlx5_fail_completion(const struct mlx5_err_cqe *completion, const char *port_name)
{
    bool is_local = completion->syndrome < MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    return fail(is_local ? CHORALE_ERR_SYSTEM : CHORALE_ERR_PEER,
                "%s: %s (syndrome %#x, vendor code %#x)", port_name,
                verbs.ibv_wc_status_str(status_of(completion->syndrome)), completion->syndrome,
                completion->vendor_err_synd);
}
