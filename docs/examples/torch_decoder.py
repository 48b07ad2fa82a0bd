"""One step of a small decoder, with its heads and its experts spread over the ranks.

On GPUs the step is a CUDA graph. It runs at several batch sizes, and checks that each token gets
the same bits in all of them. docs/examples/README.md gives the command.
"""

import os
from collections.abc import Callable

import chorale
import torch
import torch.distributed as dist
from chorale import ml

WIDTH, HEAD_WIDTH, CONTEXT, LAYERS = 128, 16, 8, 2
EXPERTS_PER_RANK, TOP_K = 4, 2
BATCHES = 32, 5, 1
EPSILON = 1e-5


def sum_in_pairs(values: torch.Tensor) -> torch.Tensor:
    """Over the last dimension. PyTorch's own sums and products pick their order by the shape."""
    while values.shape[-1] > 1:
        values = values[..., 0::2] + values[..., 1::2]
    return values[..., 0]


def multiply(matrix: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
    return sum_in_pairs(matrix.float() * vectors.float().unsqueeze(-2))


def softmax(scores: torch.Tensor) -> torch.Tensor:
    powers = (scores - scores.amax(-1, keepdim=True)).exp()
    return powers / sum_in_pairs(powers).unsqueeze(-1)


def draw(seed: int, *shape: int) -> torch.Tensor:
    generator = torch.Generator(torch.get_default_device()).manual_seed(seed)
    return (torch.randn(shape, generator=generator) / shape[-1] ** 0.5).bfloat16()


class Layer:
    """Each rank has one head of attention, with each token's cache, and a few experts."""

    def __init__(self, comm: chorale.Communicator, number: int) -> None:
        common, own = 10 * number, 10 * (number + LAYERS * (1 + comm.rank))
        self.comm = comm
        self.norm = 1 + draw(common, WIDTH)
        self.router = draw(common + 1, EXPERTS_PER_RANK * comm.size, WIDTH)
        self.query = draw(own, HEAD_WIDTH, WIDTH)
        self.keys = draw(own + 1, max(BATCHES), CONTEXT, HEAD_WIDTH)
        self.values = draw(own + 2, max(BATCHES), HEAD_WIDTH, CONTEXT)
        self.output = draw(own + 3, WIDTH, HEAD_WIDTH)
        self.experts = draw(own + 4, EXPERTS_PER_RANK, WIDTH, WIDTH)

    def attend(self, hidden: torch.Tensor) -> torch.Tensor:
        batch = len(hidden)
        attention = softmax(multiply(self.keys[:batch], multiply(self.query, hidden)))
        return multiply(self.output, multiply(self.values[:batch], attention)).bfloat16()

    def mix_experts(self, hidden: torch.Tensor, stream: object) -> torch.Tensor:
        """Each rank routes its share of the tokens, and has zeros for the others."""
        own = slice(self.comm.rank, None, self.comm.size)
        tokens, capacity = hidden[own].contiguous(), len(hidden)
        scores, chosen = multiply(self.router, tokens).topk(TOP_K)
        served = torch.empty(capacity, TOP_K, dtype=torch.int32)
        counts = torch.empty(self.comm.size, dtype=torch.int64)
        routing = ml.Routing(len(self.router), TOP_K, chosen.int(), served, counts)
        rows, sums = torch.empty_like(hidden), torch.empty(tokens.shape)
        ml.dispatch(self.comm, tokens, rows, routing, stream=stream)
        results = multiply(self.experts[served.clamp(min=0)], rows[:, None]).relu().bfloat16()
        ml.combine(self.comm, results, sums, softmax(scores), routing, stream=stream)
        mixed = torch.zeros_like(hidden)
        mixed[own] = sums
        return mixed

    def __call__(self, hidden: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
        stream = torch.cuda.current_stream().cuda_stream if hidden.is_cuda else None
        for block in self.attend, lambda hidden: self.mix_experts(hidden, stream):
            hidden = block(hidden)
            ml.allreduce_rms_norm(
                self.comm,
                hidden,
                residual=residual,
                weight=self.norm,
                epsilon=EPSILON,
                stream=stream,
            )
        return hidden


def decode(layers: list[Layer], tokens: torch.Tensor) -> torch.Tensor:
    hidden, residual = tokens, tokens.clone()
    for layer in layers:
        hidden = layer(hidden, residual)
    return hidden


def run_in_a_graph(step: Callable[[], torch.Tensor]) -> torch.Tensor:
    step()  # PyTorch loads its kernels outside the capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    graph.replay()
    return result.clone()


def main() -> None:
    gpus = torch.cuda.device_count()
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    dist.init_process_group("gloo")
    ids = [chorale.create_id() if dist.get_rank() == 0 else b""]
    dist.broadcast_object_list(ids)
    torch.set_default_device("cuda" if gpus else "cpu")
    place = dist.get_rank(), dist.get_world_size()
    device = torch.cuda.current_device() if gpus else None
    with chorale.Communicator.from_id(ids[0], *place, device=device) as comm:
        layers = [Layer(comm, number) for number in range(LAYERS)]
        tokens = draw(1000, max(BATCHES), WIDTH)
        results = []
        for batch in BATCHES:

            def step(batch: int = batch) -> torch.Tensor:
                return decode(layers, tokens[:batch])

            results.append(run_in_a_graph(step) if gpus else step())
        comm.sync()
    if not results[0].isfinite().all() or torch.equal(results[0], tokens):
        raise SystemExit("the step has no proper result")
    for result in results[1:]:
        if not torch.equal(result, results[0][: len(result)]):
            raise SystemExit(f"a token has other bits in a batch of {len(result)}")
    if place[0] == 0:
        print(f"each token has the same bits in batches of {BATCHES}, on {place[1]} ranks")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
