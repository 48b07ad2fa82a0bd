"""Starts the ranks of a PyTorch benchmark, on whichever libnccl.so.2 is loaded, and times steps.

The arguments are a rendezvous file, a label, and the limits on thread blocks to try in turn.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

REPEATS = 7


def median_us(step: Callable[[], object], calls: int) -> float:
    """Each repeat counts its slowest rank. The first is a warm-up."""
    times = []
    for _ in range(REPEATS + 1):
        dist.barrier()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6 / calls)
    slowest = torch.tensor(times[1:])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(statistics.median(slowest.tolist()))


def capped(cap: str) -> object:
    options = dist.ProcessGroupNCCL.Options()
    if cap != "default":
        options.config.max_ctas = int(cap)
    return options


def report_each_cap(measure: Callable[[dist.ProcessGroup], str]) -> None:
    rendezvous, label, *caps = sys.argv[1:]
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=size)
    for cap in caps:
        group = dist.new_group(backend="nccl", pg_options=capped(cap))
        figures = measure(group)
        if rank == 0:
            print(f"{size} ranks, {label}, {cap} blocks: {figures}", flush=True)
        dist.destroy_process_group(group)
    dist.destroy_process_group()
