"""chorale.ml on CPU ranks, with results that are worked out by hand."""

from array import array

import chorale
from chorale import Op, Type, ml
from harness import RANK, RIGHT, SIZE
from support import Cases, join, raises

case = Cases()
TOTAL = SIZE * (SIZE - 1) // 2
BFLOAT16_ONE, BFLOAT16_256 = 0x3F80, 0x4380


def floats(*values):
    return array("f", values)


@case
def narrow_sums_are_not_rounded(comm):
    bits = array("H", [BFLOAT16_ONE if RANK else BFLOAT16_256] * SIZE)
    send = chorale.Buffer(bits.buffer_info()[0], SIZE, Type.BFLOAT16)
    recv = floats(0.5) * SIZE
    ml.allreduce_to_float32(comm, send, recv, accumulates=True)
    assert recv == floats(255.5 + SIZE) * SIZE
    own = floats(-1)
    ml.reduce_scatter_to_float32(comm, send, own, op=Op.AVG)
    assert own == floats((255 + SIZE) / SIZE)


@case
def rms_norm_updates_the_residual(comm):
    hidden, residual = floats(RANK) * 4, floats(*(value - TOTAL for value in (1, 7, 2, -2)))
    ml.allreduce_rms_norm(comm, hidden, residual=residual, weight=floats(5, 10), epsilon=0)
    assert residual == floats(1, 7, 2, -2)
    assert hidden[2:] == floats(5, -10)
    assert abs(hidden[0] - 1) < 1e-6 and abs(hidden[1] - 14) < 1e-5


@case
def receivers_learn_their_counts(comm):
    counts, recv = array("q", [-1] * SIZE), array("i", [-1] * 2 * SIZE * SIZE)
    send = array("i", [RANK] * 2 * RANK * SIZE)
    ml.alltoallv_dynamic(comm, send, array("q", [RANK] * SIZE), recv, counts, width=2)
    assert list(counts) == list(range(SIZE))
    assert list(recv[: 2 * TOTAL + 1]) == [r for r in range(SIZE) for _ in range(2 * r)] + [-1]


@case
def a_token_comes_once_and_returns_weighted(comm):
    chosen = array("i", [2 * RIGHT + 1, ml.NO_EXPERT, 2 * RIGHT])
    routing = ml.Routing(2 * SIZE, 3, chosen, array("i", [9] * 6), array("q", [9] * SIZE))
    rows, result = floats(0) * 4, floats(0, 0)
    ml.dispatch(comm, floats(RANK, 1), rows, routing)
    assert list(routing.row_experts) == [1, -1, 0, -1, -1, -1]
    assert sum(routing.row_counts) == 1
    scaled = [value * (expert + 2) for expert in routing.row_experts for value in rows[:2]]
    ml.combine(comm, floats(*scaled), result, floats(0.5, 100, 4), routing)
    assert result == floats(9.5 * RANK, 9.5)


@case
def shapes_and_types_are_checked(comm):
    routing = ml.Routing(SIZE, 2, array("i", [0, 0]), array("i", [0] * 4), array("q", [0] * SIZE))
    with raises(chorale.ArgumentError, "recv is FLOAT64, but must be FLOAT32"):
        ml.allreduce_to_float32(comm, floats(1), array("d", [0]))
    with raises(chorale.ArgumentError, "send has 3 elements, for rows of 2"):
        ml.allreduce_rms_norm(
            comm, floats(1) * 3, residual=floats(1) * 3, weight=floats(1, 1), epsilon=0
        )
    with raises(chorale.ArgumentError, "send has 4 elements"):
        ml.dispatch(comm, floats(1) * 4, floats(1) * 4, routing)
    routing.token_experts = array("q", [0, 0])
    with raises(chorale.ArgumentError, "token_experts is INT64, but must be INT32"):
        ml.dispatch(comm, floats(1), floats(1, 1), routing)


with join("ml") as communicator:
    case.run(communicator)
