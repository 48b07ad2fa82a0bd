"""Each kind of parallelism must give the same losses as training in one process."""

from functools import partial

import torch
import torch.distributed as dist
from harness import RANK, SIZE, check
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch_start import DEVICE, start
from transformer import LAYERS, build, learn, loss_of, train


def train_on_shares(model):
    def step(words, labels):
        loss = learn(model, words.chunk(SIZE)[RANK], labels.chunk(SIZE)[RANK])
        dist.all_reduce(loss)
        return loss / SIZE

    return train(model, DEVICE, step)


def ddp(model):
    return train_on_shares(torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1))


def fsdp2(model):
    for part in (*model[1:-1], model):
        fully_shard(part, mesh=MESH)
    return train_on_shares(model)


def tensor_parallelism(model):
    plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
    plan |= {name: RowwiseParallel() for name in ("mix", "down")}
    for block in model[1:-1]:
        parallelize_module(block, MESH, plan)
    return train(model, DEVICE, partial(learn, model))


def pipeline_parallelism(model):
    cuts = [0, *(1 + rank * LAYERS // SIZE for rank in range(1, SIZE)), len(model)]
    part = model[cuts[RANK] : cuts[RANK + 1]]
    schedule = Schedule1F1B(PipelineStage(part, RANK, SIZE, DEVICE), 4, loss_of)

    def step(words, labels):
        losses = []
        schedule.step(*([words] if RANK == 0 else []), target=labels, losses=losses)
        loss = torch.stack(losses).mean().detach() if losses else torch.zeros((), device=DEVICE)
        dist.broadcast(loss, SIZE - 1)
        return loss

    return train(part, DEVICE, step)


def follows_one_process(parallelism):
    assert WANTED[-1] < 0.7 * WANTED[0], f"the model does not learn: {WANTED}"
    torch.testing.assert_close(parallelism(build(DEVICE)), WANTED, rtol=1e-4, atol=0)


start("eager")
MESH = init_device_mesh(DEVICE.type, (SIZE,))
alone = build(DEVICE)
WANTED = train(alone, DEVICE, partial(learn, alone))
for each in (ddp, fsdp2, tensor_parallelism, pipeline_parallelism):
    check(f"{each.__name__}_follows_one_process", follows_one_process, each)
# It ends without destroy_process_group(), as many programs do.
