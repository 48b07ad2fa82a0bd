"""Trains a small model with DDP. Nothing here knows of Chorale, which comes in by LD_PRELOAD.

docs/examples/README.md gives the command.
"""

import os

import torch
import torch.distributed as dist
from torch import nn


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    torch.manual_seed(0)
    truth = torch.randn(64, 1, device=device)
    model = nn.parallel.DistributedDataParallel(nn.Linear(64, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    torch.manual_seed(1 + dist.get_rank())
    for _ in range(100):
        inputs = torch.randn(256, 64, device=device)
        loss = nn.functional.mse_loss(model(inputs), inputs @ truth)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    weights = model.module.weight.detach()
    everyones = [torch.empty_like(weights) for _ in range(dist.get_world_size())]
    dist.all_gather(everyones, weights)
    if not all(torch.equal(weights, theirs) for theirs in everyones):
        raise SystemExit("the ranks' weights differ")
    if not loss.item() < 1e-4:
        raise SystemExit(f"the loss is still {loss.item()}")
    if dist.get_rank() == 0:
        print(f"{len(everyones)} ranks have the same weights, and a loss of {loss.item():.1e}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
