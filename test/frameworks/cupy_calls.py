"""The calls of cupy.cuda.nccl."""

import pickle

import cupy
from cupy.cuda import nccl
from harness import LEFT, RANK, RIGHT, SIZE, check, share

COUNT = 100_003
FLOAT, SUM = nccl.NCCL_FLOAT32, nccl.NCCL_SUM
RANKS = range(SIZE)


def data(rank):
    return (cupy.arange(SIZE * COUNT) % 1021 * (rank + 1) + rank).astype(cupy.float32)


def expect_output(call, wanted):
    """`call` takes the addresses of this rank's input and output."""
    given, taken = data(RANK), cupy.full(SIZE * COUNT, -1, cupy.float32)
    call(given.data.ptr, taken.data.ptr)
    cupy.testing.assert_array_equal(taken[: len(wanted)], wanted)
    comm.check_async_error()


def collectives():
    total = sum(data(rank) for rank in RANKS)
    expect_output(lambda *both: comm.allReduce(*both, COUNT, FLOAT, SUM, 0), total[:COUNT])
    expect_output(
        lambda *both: comm.reduce(*both, COUNT, FLOAT, SUM, 1, 0), total[: COUNT * (RANK == 1)]
    )
    expect_output(lambda *both: comm.broadcast(*both, COUNT, FLOAT, 1, 0), data(1)[:COUNT])
    expect_output(
        lambda *both: comm.reduceScatter(*both, COUNT, FLOAT, SUM, 0), total.reshape(SIZE, -1)[RANK]
    )
    expect_output(
        lambda *both: comm.allGather(*both, COUNT, FLOAT, 0),
        cupy.concatenate([data(rank)[:COUNT] for rank in RANKS]),
    )


def ring():
    def pass_on(given, taken):
        nccl.groupStart()
        comm.recv(taken, COUNT, FLOAT, LEFT, 0)
        comm.send(given, COUNT, FLOAT, RIGHT, 0)
        nccl.groupEnd()

    expect_output(pass_on, data(LEFT)[:COUNT])


def split_and_destroy_in_any_order():
    child = comm.commSplit(0, -RANK)
    expect_output(lambda *both: child.broadcast(*both, COUNT, FLOAT, 0, 0), data(SIZE - 1)[:COUNT])
    for each in (comm, child) if RANK % 2 else (child, comm):
        each.destroy()


cupy.cuda.Device(RANK % cupy.cuda.runtime.getDeviceCount()).use()
unique_id = pickle.loads(share("id", lambda: pickle.dumps(nccl.get_unique_id())))
comm = nccl.NcclCommunicator(SIZE, unique_id, RANK)
for case in (collectives, ring, split_and_destroy_in_any_order):
    check(case.__name__, case)
