"""Times the calls of chorale.ml beside PyTorch doing the same on NCCL.

torch_runner.py gives the arguments. Each pair is first checked to agree. If JSON names a file, it
gets each contender's best time over the limits on blocks.
"""

import json
import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import chorale
import torch
import torch.distributed as dist
from chorale import ml
from torch_runner import median_us, report_each_cap
from triton_norm import WARP_COUNTS, add_and_normalise

FORMAT_VERSION = 1
TOKENS, WIDTH, TOP_K, EXPERTS = 128, 7168, 8, 256
SUM_COUNTS = (1 << 13, 1 << 17, 1 << 21, 1 << 25)
NORM_ROWS, NORM_WIDTHS, EPSILON = (1, 8, 32, 128, 512, 2048), (4096, 8192), 1e-5
CALLS = 10
REPLAYS = 20  # the ranks start some tens of microseconds apart

Times = dict[str, float]  # in µs, by contender
Results = dict[str, dict[str, Times]]  # by call and shape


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


def time_experts(comm: chorale.Communicator, group: dist.ProcessGroup) -> Times:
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
    return {
        "chorale": graph_us(route),
        "eager": median_us(route, CALLS),
        "nccl": median_us(lambda: route_on_nccl(group, tokens, chosen, weights), CALLS),
    }


def time_reduce_scatter(comm: chorale.Communicator, group: dist.ProcessGroup, count: int) -> Times:
    narrow = torch.randn(count, device="cuda").bfloat16()
    wide = narrow.float()
    own, theirs = torch.empty(2, count // comm.size, device="cuda")
    own_us = graph_us(lambda: ml.reduce_scatter_to_float32(comm, narrow, own, stream=stream()))
    nccl_us = graph_us(lambda: dist.reduce_scatter_tensor(theirs, wide.copy_(narrow), group=group))
    torch.testing.assert_close(own, theirs)
    cast_us = graph_us(lambda: comm.reduce_scatter(wide.copy_(narrow), own, stream=stream()))
    return {"chorale": own_us, "unfused": cast_us, "nccl": nccl_us}


def time_norm(comm: chorale.Communicator, group: dist.ProcessGroup, rows: int, width: int) -> Times:
    """PyTorch's allreduce is in place, so all three are. The norm keeps their values bounded."""
    inputs = torch.randn(2, rows, width, device="cuda").bfloat16()
    weight = torch.rand(width, device="cuda").bfloat16()
    operands = inputs.clone()
    sums, residual = operands

    def fused() -> None:
        ml.allreduce_rms_norm(
            comm, sums, sums, residual=residual, weight=weight, epsilon=EPSILON, stream=stream()
        )

    def unfused(warps: int) -> None:
        comm.allreduce(sums, sums, stream=stream())
        add_and_normalise(sums, residual, weight, EPSILON, warps)

    def on_nccl(warps: int) -> None:
        dist.all_reduce(sums, group=group)
        add_and_normalise(sums, residual, weight, EPSILON, warps)

    def result_of(call: Callable[[], None]) -> torch.Tensor:
        operands.copy_(inputs)
        call()
        return operands.clone()

    own = result_of(fused)
    # NCCL rounds to bf16 after each rank's addition.
    for peer in (unfused, on_nccl):
        theirs = result_of(partial(peer, WARP_COUNTS[0]))
        torch.testing.assert_close(own, theirs, rtol=0.02, atol=0.02 * comm.size)
    unfused_us, warps = min((graph_us(partial(unfused, each)), each) for each in WARP_COUNTS)
    nccl_us = graph_us(partial(on_nccl, warps))
    return {"chorale": graph_us(fused), "unfused": unfused_us, "nccl": nccl_us}


def time_all(comm: chorale.Communicator, group: dist.ProcessGroup) -> Results:
    return {
        "experts": {f"{TOKENS}x{WIDTH}": time_experts(comm, group)},
        "reduce_scatter": {f"{n}": time_reduce_scatter(comm, group, n) for n in SUM_COUNTS},
        "rms_norm": {
            f"{rows}x{width}": time_norm(comm, group, rows, width)
            for width in NORM_WIDTHS
            for rows in NORM_ROWS
        },
    }


def measure(best: Results, group: dist.ProcessGroup) -> str:
    ids = [chorale.create_id() if group.rank() == 0 else b""]
    dist.broadcast_object_list(ids)
    with chorale.Communicator.from_id(ids[0], group.rank(), group.size()) as comm:
        results = time_all(comm, group)
    text = ""
    for call, shapes in results.items():
        for shape, times in shapes.items():
            text += f"\n  {call} of {shape}, in us:"
            kept = best.setdefault(call, {}).setdefault(shape, {})
            for who, us in times.items():
                text += f" {who} {us:.1f}"
                kept[who] = min(us, kept.get(who, math.inf))
    return text


def main() -> None:
    best: Results = {}
    report_each_cap(partial(measure, best))
    if "JSON" in os.environ and os.environ["OMPI_COMM_WORLD_RANK"] == "0":
        saved = {"format_version": FORMAT_VERSION, "time_us": best}
        Path(os.environ["JSON"]).write_text(json.dumps(saved) + "\n")


if __name__ == "__main__":
    main()
