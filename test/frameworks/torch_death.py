"""Rank 1 is killed in the middle of training. The others must not get to the end."""

import os
import signal

import torch
from harness import RANK
from torch_start import DEVICE, start
from transformer import batch, build, learn

start("eager")
model = torch.nn.parallel.DistributedDataParallel(build(DEVICE))
for step in range(6):
    if (RANK, step) == (1, 3):
        os.kill(os.getpid(), signal.SIGKILL)
    learn(model, *batch(step, DEVICE)).item()
