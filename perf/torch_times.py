"""Times a small allreduce and a DDP step. torch_runner.py gives the arguments."""

import torch
import torch.distributed as dist
from torch import nn
from torch_runner import median_us, report_each_cap


def time_allreduce(group: dist.ProcessGroup) -> float:
    tensor = torch.randn(1024, device="cuda")
    return median_us(lambda: dist.all_reduce(tensor, dist.ReduceOp.AVG, group), 1000)


def time_ddp_step(group: dist.ProcessGroup) -> tuple[float, float]:
    """With its allreduces, and without."""
    layers = [nn.TransformerEncoderLayer(1024, 16, 4096, 0, batch_first=True) for _ in range(6)]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).cuda(), process_group=group)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    tokens = torch.randn(8, 512, 1024, device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens).square().mean()
        loss.backward()
        optimizer.step()

    step_us = median_us(step, 5)
    with model.no_sync():
        return step_us, median_us(step, 5)


def measure(group: dist.ProcessGroup) -> str:
    allreduce_us, (step_us, alone_us) = time_allreduce(group), time_ddp_step(group)
    return (
        f"4 KiB allreduce {allreduce_us:.1f} us, DDP step {step_us / 1000:.2f} ms, "
        f"or {alone_us / 1000:.2f} ms without its allreduces"
    )


if __name__ == "__main__":
    report_each_cap(measure)
