"""Times how much a large allgather slows a matrix product. torch_runner.py gives the arguments."""

import torch
import torch.distributed as dist
from torch_runner import median_us, report_each_cap

GATHERED_BYTES = 256 << 20
SIDE = 8192
CALLS = 10


def time_overlap(group: dist.ProcessGroup) -> list[float]:
    """The product, the allgather, and both."""
    rank, size = group.rank(), group.size()
    count = GATHERED_BYTES // 4 // size
    expected = torch.arange(size * count, dtype=torch.int32, device="cuda")
    # Only a communicator that has made a call can register.
    dist.all_reduce(torch.zeros(1, device="cuda"), group=group)
    backend, pool = group._get_backend(expected.device), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        own, gathered = expected.chunk(size)[rank].clone(), torch.empty_like(expected)
    backend.register_mem_pool(pool)
    matrix = torch.randn(SIDE, SIDE, device="cuda", dtype=torch.bfloat16)
    product = torch.empty_like(matrix)

    def multiply() -> None:
        torch.matmul(matrix, matrix, out=product)

    def gather() -> None:
        dist.all_gather_into_tensor(gathered, own, group)

    def both() -> None:
        work = dist.all_gather_into_tensor(gathered, own, group, async_op=True)
        multiply()
        work.wait()

    times = [median_us(step, CALLS) for step in (multiply, gather)]
    gathered.fill_(-1)
    times.append(median_us(both, CALLS))
    if not torch.equal(gathered, expected):
        raise SystemExit(f"overlap: rank {rank} gathered wrong data")
    backend.deregister_mem_pool(pool)
    return times


def measure(group: dist.ProcessGroup) -> str:
    product_us, gather_us, both_us = time_overlap(group)
    return (
        f"product {product_us:.0f} us, allgather {gather_us:.0f} us, "
        f"both {both_us:.0f} us ({both_us / product_us - 1:+.1%})"
    )


if __name__ == "__main__":
    report_each_cap(measure)
