"""Times the calls of chorale.ml beside PyTorch doing the same on NCCL.

torch_runner.py gives the arguments. Each pair is first checked to agree.
"""

from collections.abc import Callable

import chorale
import torch
import torch.distributed as dist
from chorale import ml
from torch_runner import median_us, report_each_cap

TOKENS, WIDTH, TOP_K, EXPERTS = 128, 7168, 8, 256
CALLS = 10
REPLAYS = 20  # the ranks start some tens of microseconds apart


def stream() -> int:
    return int(torch.cuda.current_stream().cuda_stream)


def graph_us(call: Callable[[], object]) -> float:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()
    return median_us(graph.replay, REPLAYS) / CALLS


def route_on_nccl(
    group: dist.ProcessGroup, tokens: torch.Tensor, chosen: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Sends a row for each expert, as frameworks do. The sizes must first come to the host."""
    ranks = chosen.flatten() // (EXPERTS // group.size())
    order = ranks.argsort(stable=True)
    counts = ranks.new_zeros(2, group.size(), dtype=torch.int64)
    counts[0].index_add_(0, ranks, torch.ones_like(order))
    dist.all_to_all_single(counts[1], counts[0], group=group)
    sent, received = counts.tolist()
    rows, experts = tokens.new_empty(sum(received), WIDTH), chosen.new_empty(sum(received))
    dist.all_to_all_single(experts, chosen.flatten()[order], received, sent, group)
    dist.all_to_all_single(rows, tokens[order // TOP_K], received, sent, group)
    results = tokens.new_empty(len(order), WIDTH)
    dist.all_to_all_single(results, rows, sent, received, group)
    in_order = torch.empty_like(results).index_copy_(0, order, results)
    return torch.bmm(weights[:, None].bfloat16(), in_order.view(TOKENS, TOP_K, WIDTH))[:, 0]


def time_experts(comm: chorale.Communicator, group: dist.ProcessGroup) -> str:
    """Every expert returns its row as it is."""
    capacity = TOKENS * comm.size
    tokens = torch.randn(TOKENS, WIDTH, device="cuda").bfloat16()
    weights, chosen = torch.rand(TOKENS, EXPERTS, device="cuda").topk(TOP_K)
    chosen = chosen.int()
    rows, sums = tokens.new_empty(capacity, WIDTH), weights.new_empty(TOKENS, WIDTH)
    counts = chosen.new_empty(comm.size, dtype=torch.int64)
    routing = ml.Routing(EXPERTS, TOP_K, chosen, chosen.new_empty(capacity, TOP_K), counts)
    ml.dispatch(comm, tokens, rows, routing, stream=stream())
    results = rows[:, None].repeat(1, TOP_K, 1)

    def route() -> None:
        ml.dispatch(comm, tokens, rows, routing, stream=stream())
        ml.combine(comm, results, sums, weights, routing, stream=stream())

    route()
    theirs = route_on_nccl(group, tokens, chosen, weights)
    torch.testing.assert_close(sums, theirs.float(), rtol=0.02, atol=0.02)
    own_us, eager_us = graph_us(route), median_us(route, CALLS)
    nccl_us = median_us(lambda: route_on_nccl(group, tokens, chosen, weights), CALLS)
    return f"dispatch and combine: {own_us:.0f} us, {eager_us:.0f} eagerly, NCCL {nccl_us:.0f}"


def time_reduce_scatter(comm: chorale.Communicator, group: dist.ProcessGroup, count: int) -> str:
    narrow = torch.randn(count, device="cuda").bfloat16()
    wide = narrow.float()
    own, theirs = torch.empty(2, count // comm.size, device="cuda")
    own_us = graph_us(lambda: ml.reduce_scatter_to_float32(comm, narrow, own, stream=stream()))
    nccl_us = graph_us(lambda: dist.reduce_scatter_tensor(theirs, wide.copy_(narrow), group=group))
    torch.testing.assert_close(own, theirs)
    cast_us = graph_us(lambda: comm.reduce_scatter(wide.copy_(narrow), own, stream=stream()))
    return (
        f"reduce-scatter of {count}: {own_us:.1f} us, cast first {cast_us:.1f}, NCCL {nccl_us:.1f}"
    )


def time_norm(comm: chorale.Communicator, rows: int, width: int) -> str:
    send, recv, residual = torch.randn(3, rows, width, device="cuda").bfloat16()
    weight = send[0].clone()
    own_us = graph_us(
        lambda: ml.allreduce_rms_norm(
            comm, send, recv, residual=residual, weight=weight, epsilon=1e-5, stream=stream()
        )
    )
    plain_us = graph_us(lambda: comm.allreduce(send, recv, stream=stream()))
    return f"RMSNorm of {rows} by {width}: {own_us:.1f} us, its allreduce alone {plain_us:.1f}"


def measure(group: dist.ProcessGroup) -> str:
    ids = [chorale.create_id() if group.rank() == 0 else b""]
    dist.broadcast_object_list(ids)
    with chorale.Communicator.from_id(ids[0], group.rank(), group.size()) as comm:
        lines = [time_experts(comm, group)]
        lines += [time_reduce_scatter(comm, group, 1 << shift) for shift in (13, 17, 21, 25)]
        lines += [time_norm(comm, rows, 8192) for rows in (1, 16, 128, 2048)]
    return "".join(f"\n  {line}" for line in lines)


if __name__ == "__main__":
    report_each_cap(measure)
