"""Every operation of torch.distributed, initialised in the way that the argument names."""

import functools
import os
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from harness import LEFT, RANK, RIGHT, SIZE, check
from torch_start import DEVICE, start

RANKS = range(SIZE)
LAST = SIZE - 1
COUNTS = (1, 1001, 3_000_017)
EXPANDS = "expandable_segments:True" in os.environ.get("PYTORCH_ALLOC_CONF", "")
HOOKS = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK" in os.environ
MODE = sys.argv[1]
Op = dist.ReduceOp


def data(rank, count=1001, dtype=torch.float32, salt=0):
    """Small whole numbers, whose sums and products are exact in any type and order."""
    generator = torch.Generator(DEVICE).manual_seed(1000 * salt + rank)
    return torch.randint(0, 4, (count,), generator=generator, device=DEVICE).to(dtype)


def poison(count=1001):
    return torch.full((count,), -1.0, device=DEVICE)


def total(count=1001, salt=0, ranks=RANKS):
    return sum(data(rank, count, salt=salt) for rank in ranks)


def same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def all_reduce_of_each_type_and_operator():
    floats = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    reducers = {Op.SUM: torch.add, Op.PRODUCT: torch.mul, Op.MIN: torch.min, Op.MAX: torch.max}
    for dtype in (*floats, torch.int8, torch.uint8, torch.int32, torch.int64):
        for op, reducer in reducers.items():
            tensor = data(RANK, dtype=dtype)
            dist.all_reduce(tensor, op)
            same(tensor, functools.reduce(reducer, (data(rank, dtype=dtype) for rank in RANKS)))
    for dtype in (torch.bool, torch.complex64, torch.float8_e4m3fn):
        tensor = data(RANK, dtype=dtype)
        dist.all_reduce(tensor)
        same(tensor.to(torch.complex64), total().to(dtype).to(torch.complex64))
    for dtype in floats:
        tensor = data(RANK, dtype=dtype)
        dist.all_reduce(tensor, Op.AVG)
        same(tensor, (total() / SIZE).to(dtype))


def premultiplied_sum():
    for scalar in (RANK + 0.5, torch.tensor([RANK + 0.5], device=DEVICE)):
        tensor = data(RANK)
        dist.all_reduce(tensor, dist._make_nccl_premul_sum(scalar))
        same(tensor, sum((rank + 0.5) * data(rank) for rank in RANKS))


def all_reduce_and_reduce_at_each_size():
    for count in (0, *COUNTS):
        tensors = [data(RANK, count) for _ in range(2)]
        works = [
            dist.all_reduce(tensors[0], async_op=True),
            dist.reduce(tensors[1], LAST, async_op=True),
        ]
        for work in works:
            work.wait()
        same(tensors, [total(count), total(count) if RANK == LAST else data(RANK, count)])


def broadcast_gather_and_scatter():
    for count in COUNTS:
        everyones = [data(rank, count) for rank in RANKS]
        tensor = data(RANK, count)
        dist.broadcast(tensor, LAST)
        same(tensor, everyones[LAST])
        gathered = [poison(count) for _ in RANKS] if RANK == 1 else None
        dist.gather(data(RANK, count), gathered, 1)
        same(gathered, everyones if RANK == 1 else None)
        dist.scatter(tensor, everyones if RANK == 0 else None, 0)
        same(tensor, everyones[RANK])


def all_gather():
    for count in COUNTS:
        gathered = poison(SIZE * count)
        dist.all_gather_into_tensor(gathered, data(RANK, count))
        same(gathered, torch.cat([data(rank, count) for rank in RANKS]))
    for counts in ([1001] * SIZE, [7 + 500 * rank for rank in RANKS]):
        parts = [poison(count) for count in counts]
        dist.all_gather(parts, data(RANK, counts[RANK]))
        same(parts, [data(rank, counts[rank]) for rank in RANKS])


def reduce_scatter():
    for count in COUNTS:
        part = poison(count)
        dist.reduce_scatter_tensor(part, data(RANK, SIZE * count))
        same(part, total(SIZE * count).chunk(SIZE)[RANK])
    for counts in ([1001] * SIZE, [7 + 500 * rank for rank in RANKS]):
        part = poison(counts[RANK])
        dist.reduce_scatter(part, [data(RANK, counts[rank], salt=rank) for rank in RANKS])
        same(part, total(counts[RANK], salt=RANK))


def all_to_all():
    for count in COUNTS:
        taken = poison(SIZE * count)
        dist.all_to_all_single(taken, data(RANK, SIZE * count))
        same(taken, torch.cat([data(rank, SIZE * count).chunk(SIZE)[RANK] for rank in RANKS]))
    given = [data(RANK, 40_001 * RANK + rank, salt=rank) for rank in RANKS]
    wanted = [data(rank, 40_001 * rank + RANK, salt=RANK) for rank in RANKS]
    parts = [poison(len(part)) for part in wanted]
    dist.all_to_all(parts, given)
    same(parts, wanted)
    taken = poison(sum(map(len, wanted)))
    dist.all_to_all_single(taken, torch.cat(given), [*map(len, wanted)], [*map(len, given)])
    same(taken, torch.cat(wanted))


def pass_round_the_ring(given, taken):
    calls = [dist.P2POp(dist.irecv, taken, LEFT), dist.P2POp(dist.isend, given, RIGHT)]
    for work in dist.batch_isend_irecv(calls):
        work.wait()


def send_and_recv():
    """When lazy, each pair makes a communicator while the earlier transfers wait."""
    for count in COUNTS:
        given, taken = data(RANK, count), poison(count)
        calls = [lambda: dist.isend(given, RIGHT), lambda: dist.irecv(taken, LEFT)]  # noqa: B023
        for work in [call() for call in (calls[::-1] if RANK % 2 else calls)]:
            work.wait()
        same(taken, data(LEFT, count))
        if RANK == 0:
            dist.send(given, LAST)
        elif RANK == LAST:
            dist.recv(taken, 0)
            same(taken, data(0, count))
        taken = poison(count)
        pass_round_the_ring(given, taken)
        same(taken, data(LEFT, count))


def objects_and_barrier():
    everyones = [{"rank": rank, "text": "x" * 1000 * rank} for rank in RANKS]
    gathered = [None] * SIZE
    dist.all_gather_object(gathered, everyones[RANK])
    assert gathered == everyones
    gathered = [None] * SIZE if RANK == 0 else None
    dist.gather_object(everyones[RANK], gathered, 0)
    assert gathered == (everyones if RANK == 0 else None)
    one = [everyones[RANK]]
    dist.broadcast_object_list(one, LAST)
    assert one == [everyones[LAST]]
    dist.scatter_object_list(one, everyones, 0)
    assert one == [everyones[RANK]]
    if RANK == 1:
        dist.send_object_list(one, 0)
    elif RANK == 0:
        dist.recv_object_list(one, 1)
        assert one == [everyones[1]]
    dist.barrier()


def coalesced_and_functional_calls():
    tensors = [data(RANK, count) for count in COUNTS]
    dist.all_reduce_coalesced(tensors)
    same(tensors, [total(count) for count in COUNTS])
    gathered = [poison(SIZE * count) for count in COUNTS]
    with dist._coalescing_manager():
        for whole, count in zip(gathered, COUNTS, strict=True):
            dist.all_gather_into_tensor(whole, data(RANK, count))
    same(gathered, [torch.cat([data(rank, count) for rank in RANKS]) for count in COUNTS])
    same(functional.all_reduce(data(RANK), "sum", dist.group.WORLD).wait(), total())


def subgroups():
    halves = [list(RANKS[0::2]), list(RANKS[1::2])]
    groups = [[dist.new_group(half) for half in halves][RANK % 2], dist.new_subgroups(SIZE)[0]]
    members = [halves[RANK % 2], RANKS]
    if dist.group.WORLD.bound_device_id:
        groups.append(dist.split_group(split_ranks=halves))
        members.append(halves[RANK % 2])
    for group, ranks in zip(groups, members, strict=True):
        tensor = data(RANK)
        dist.all_reduce(tensor, group=group)
        same(tensor, total(ranks=ranks))
    for group in groups:
        dist.destroy_process_group(group)


def time_estimate_runs_nothing():
    tensor = data(RANK)
    with dist._time_estimator(device=DEVICE):
        dist.all_reduce(tensor)
    same(tensor, data(RANK))


def graphs_mix_with_eager_calls():
    for count in COUNTS:
        given = poison(SIZE * count)
        summed, passed, exchanged, gathered = (poison(SIZE * count) for _ in range(4))
        part = poison(count)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_reduce(summed.copy_(given))
            dist.reduce_scatter_tensor(part, given)
            dist.all_gather_into_tensor(gathered, part, async_op=True).wait()
            dist.all_to_all_single(exchanged, given)
            pass_round_the_ring(given, passed)
            dist.broadcast(given, 0)
        for salt in range(3):
            everyones = [data(rank, SIZE * count, salt=salt) for rank in RANKS]
            eager = data(RANK)
            given.copy_(everyones[RANK])
            graph.replay()
            dist.all_reduce(eager)
            same([summed, gathered, eager], [sum(everyones), sum(everyones), total()])
            same([passed, given], [everyones[LEFT], everyones[0]])
            same(exchanged, torch.cat([each.chunk(SIZE)[RANK] for each in everyones]))


def registered_pool():
    backend = dist.group.WORLD._get_backend(DEVICE)
    for is_symmetric in (False, True):
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            tensor = torch.empty(COUNTS[-1], device=DEVICE)
        backend.register_mem_pool(pool, is_symmetric)
        dist.all_reduce(tensor.copy_(data(RANK, COUNTS[-1])))
        same(tensor, total(COUNTS[-1]))
        backend.deregister_mem_pool(pool)
        del tensor, pool


def shrink():
    dist.barrier()
    if RANK != LAST:
        tensor = data(RANK)
        dist.all_reduce(tensor, group=dist.shrink_group([LAST]))
        same(tensor, total(ranks=RANKS[:-1]))


CASES = [
    all_reduce_of_each_type_and_operator,
    premultiplied_sum,
    all_reduce_and_reduce_at_each_size,
    broadcast_gather_and_scatter,
    all_gather,
    reduce_scatter,
    all_to_all,
    send_and_recv,
    objects_and_barrier,
    coalesced_and_functional_calls,
    time_estimate_runs_nothing,
    graphs_mix_with_eager_calls,
    # PyTorch has no pools of expandable segments, and with its hook it deregisters a pool twice.
    *([] if EXPANDS or HOOKS else [registered_pool]),
    subgroups,  # late, as the hook goes on using the groups that are destroyed
    *([] if MODE == "lazy" else [shrink]),  # when lazy, PyTorch would shrink to a CPU group
]

start(MODE)
for case in CASES:
    check(case.__name__, case)
dist.destroy_process_group()
