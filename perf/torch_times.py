"""Times a small allreduce, a DDP step and an FSDP step. torch_runner.py gives the arguments."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch_runner import median_us, report_each_cap


def time_allreduce(group: dist.ProcessGroup) -> float:
    tensor = torch.randn(1024, device="cuda")
    return median_us(lambda: dist.all_reduce(tensor, dist.ReduceOp.AVG, group), 1000)


def make_layers() -> nn.Sequential:
    layers = [nn.TransformerEncoderLayer(1024, 16, 4096, 0, batch_first=True) for _ in range(6)]
    return nn.Sequential(*layers).cuda()


def time_step(model: nn.Module, optimizer: torch.optim.Optimizer) -> float:
    tokens = torch.randn(8, 512, 1024, device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens).square().mean()
        loss.backward()
        optimizer.step()

    return median_us(step, 5)


def time_ddp_step(group: dist.ProcessGroup) -> tuple[float, float]:
    """With its allreduces, and without."""
    model = nn.parallel.DistributedDataParallel(make_layers(), process_group=group)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    step_us = time_step(model, optimizer)
    with model.no_sync():
        return step_us, time_step(model, optimizer)


def time_fsdp_step(group: dist.ProcessGroup) -> float:
    model, mesh = make_layers(), DeviceMesh.from_group(group, "cuda")
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return time_step(model, torch.optim.AdamW(model.parameters(), fused=True))


def measure(group: dist.ProcessGroup) -> str:
    allreduce_us, (step_us, alone_us) = time_allreduce(group), time_ddp_step(group)
    return (
        f"4 KiB allreduce {allreduce_us:.1f} us, DDP step {step_us / 1000:.2f} ms, "
        f"or {alone_us / 1000:.2f} ms without its allreduces, "
        f"FSDP step {time_fsdp_step(group) / 1000:.2f} ms"
    )


if __name__ == "__main__":
    report_each_cap(measure)
