"""The residual add and RMSNorm as serving stacks run them after an allreduce, for torch_ml.py."""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

WARP_COUNTS = (4, 8, 16, 32)


@triton.jit  # type: ignore[untyped-decorator]
def kernel(
    sums: tl.tensor, residual: tl.tensor, weight: tl.tensor, epsilon: float, width: tl.constexpr
) -> None:
    columns = tl.arange(0, width)
    row = tl.program_id(0) * width + columns
    weights = tl.load(weight + columns).to(tl.float32)
    gdc_wait()
    gdc_launch_dependents()
    values = tl.load(sums + row).to(tl.float32) + tl.load(residual + row).to(tl.float32)
    tl.store(residual + row, values)
    scale = tl.rsqrt(tl.sum(values * values) / width + epsilon)
    tl.store(sums + row, values * scale * weights)


def add_and_normalise(
    sums: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, epsilon: float, warps: int
) -> None:
    """Works in place, on rows whose width is a power of two. The kernel is launched early."""
    rows, width = sums.shape
    kernel[rows,](sums, residual, weight, epsilon, width, num_warps=warps, launch_pdl=True)
