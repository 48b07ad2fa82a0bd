"""Starting torch.distributed, under any launcher."""

from datetime import timedelta

import torch
import torch.distributed as dist
from harness import RANK, SHARED_DIR, SIZE

DEVICE = torch.device("cuda", RANK % torch.cuda.device_count())


def start(mode):
    """`mode` is lazy, eager or nonblocking."""
    torch.cuda.set_device(DEVICE)
    if dist.is_torchelastic_launched():
        store = next(dist.rendezvous("env://"))[0]
    else:
        store = dist.FileStore(str(SHARED_DIR / "store"), SIZE)
    options = dist.ProcessGroupNCCL.Options()
    options.config.blocking = mode != "nonblocking"
    options._timeout = timedelta(seconds=60)
    dist.init_process_group(
        "nccl",
        store=store,
        rank=RANK,
        world_size=SIZE,
        timeout=options._timeout,
        pg_options=options,
        device_id=None if mode == "lazy" else DEVICE,
    )
