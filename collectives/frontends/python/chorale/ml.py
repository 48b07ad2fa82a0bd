"""Collectives for the layers of large models. chorale_ml.h gives the rules of each.

Buffers and streams are as for a `Communicator`. Counts are 64-bit integers, and experts 32-bit.
"""

from dataclasses import dataclass

from . import _library
from ._arguments import c_int, check_count, pair, readable, writable
from ._buffer import Buffer
from ._communicator import Communicator
from ._enums import Op, Type
from ._errors import ArgumentError
from ._group import keep_alive

NO_EXPERT = -1


@dataclass
class Routing:
    """Where one layer's tokens go.

    `token_experts` has `top_k` for each token. `dispatch` fills `row_experts`, which has `top_k`
    for each row that this rank can receive, and `row_counts`, which has one for each rank.
    """

    experts: int
    top_k: int
    token_experts: object
    row_experts: object
    row_counts: object


def allreduce_to_float32(
    comm: Communicator,
    send: object,
    recv: object,
    *,
    op: Op = Op.SUM,
    accumulates: bool = False,
    stream: object = None,
) -> None:
    _sum("allreduce_to_float32", comm, send, recv, 1, op, accumulates, stream)


def reduce_scatter_to_float32(
    comm: Communicator,
    send: object,
    recv: object,
    *,
    op: Op = Op.SUM,
    accumulates: bool = False,
    stream: object = None,
) -> None:
    _sum("reduce_scatter_to_float32", comm, send, recv, comm.size, op, accumulates, stream)


def allreduce_rms_norm(
    comm: Communicator,
    send: object,
    recv: object = None,
    *,
    residual: object,
    weight: object,
    epsilon: float,
    stream: object = None,
) -> None:
    """A row is as long as `weight`. With no `recv`, the result replaces `send`."""
    source, target = pair(send, recv, stream)
    total = _typed("residual", writable("residual", residual, stream), source.type)
    factors = _typed("weight", readable("weight", weight, stream), source.type)
    check_count("recv", target, source.count)
    check_count("residual", total, source.count)
    shape = _rows("send", source, factors.count), factors.count
    buffers = source, target, total, factors
    comm._call("allreduce_rms_norm", stream, *buffers, *shape, epsilon, source.type)


def alltoallv_dynamic(
    comm: Communicator,
    send: object,
    send_counts: object,
    recv: object,
    recv_counts: object,
    *,
    width: int = 1,
    stream: object = None,
) -> None:
    """The counts are of rows with `width` elements. The call fills `recv_counts`."""
    source, target = pair(send, recv, stream)
    sent = _counts("send_counts", readable("send_counts", send_counts, stream), comm)
    received = _counts("recv_counts", writable("recv_counts", recv_counts, stream), comm)
    outgoing = source, sent, _rows("send", source, width)
    incoming = target, received, _rows("recv", target, width)
    comm._call("alltoallv_dynamic", stream, *outgoing, *incoming, width, source.type)


def dispatch(
    comm: Communicator, send: object, recv: object, routing: Routing, *, stream: object = None
) -> None:
    """`send` has a row for each token, and `recv` one for each `top_k` of `row_experts`."""
    source, target = pair(send, recv, stream)
    native = _native(routing, comm, stream)
    width = (source.count + target.count) // max(native.tokens + native.capacity, 1)
    check_count("send", source, native.tokens * width)
    check_count("recv", target, native.capacity * width)
    comm._call("dispatch", stream, source, target, width, source.type, native)


def combine(
    comm: Communicator,
    send: object,
    recv: object,
    weights: object,
    routing: Routing,
    *,
    stream: object = None,
) -> None:
    """`send` has a row for each entry of `row_experts`. `recv` and `weights` are float32."""
    source = readable("send", send, stream)
    target = _typed("recv", writable("recv", recv, stream), Type.FLOAT32)
    factors = _typed("weights", readable("weights", weights, stream), Type.FLOAT32)
    native = _native(routing, comm, stream)
    results = native.capacity * native.top_k
    width = (source.count + target.count) // max(results + native.tokens, 1)
    check_count("send", source, results * width)
    check_count("recv", target, native.tokens * width)
    check_count("weights", factors, native.tokens * native.top_k)
    comm._call("combine", stream, source, target, factors, width, source.type, native)


def _typed(name: str, buffer: Buffer, *types: Type) -> Buffer:
    if buffer.type not in types:
        raise ArgumentError(f"{name} is {buffer.type.name}, but must be {types[0].name}")
    return buffer


def _rows(name: str, buffer: Buffer, width: int) -> int:
    if width < 1 or buffer.count % width:
        raise ArgumentError(f"{name} has {buffer.count} elements, for rows of {width}")
    return buffer.count // width


def _counts(name: str, buffer: Buffer, comm: Communicator) -> Buffer:
    check_count(name, buffer, comm.size)
    return _typed(name, buffer, Type.INT64, Type.UINT64)


def _sum(
    function: str,
    comm: Communicator,
    send: object,
    recv: object,
    parts: int,
    op: Op,
    accumulates: bool,
    stream: object,
) -> None:
    source = readable("send", send, stream)
    target = _typed("recv", writable("recv", recv, stream), Type.FLOAT32)
    check_count("send", source, target.count * parts)
    comm._call(function, stream, source, target, target.count, source.type, Op(op), accumulates)


def _native(routing: Routing, comm: Communicator, stream: object) -> _library.Routing:
    chosen = readable("token_experts", routing.token_experts, stream)
    served = writable("row_experts", routing.row_experts, stream)
    counts = _counts("row_counts", writable("row_counts", routing.row_counts, stream), comm)
    keep_alive((chosen, served, counts))
    return _library.Routing(
        c_int("experts", routing.experts),
        c_int("top_k", routing.top_k),
        _rows("token_experts", _typed("token_experts", chosen, Type.INT32), routing.top_k),
        _rows("row_experts", _typed("row_experts", served, Type.INT32), routing.top_k),
        chosen.address,
        served.address,
        counts.address,
    )
