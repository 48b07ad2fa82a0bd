"""The package on CPU ranks, with nothing but the standard library. It needs 3 ranks or more."""

import ctypes
import gc
import re
import socket
import threading
import time
from array import array
from pathlib import Path

import chorale
from chorale import Op, Type, _library
from harness import LEFT, RANK, RIGHT, SIZE, share
from support import Cases, join, raises

case = Cases()
RANKS = range(SIZE)
HEADERS = Path(__file__).parents[2] / "include"


def ints(*values):
    return array("i", values)


def blank(count):
    return ints(-1) * count


def part(rank, count):
    return ints(*range(100 * rank, 100 * rank + count))


def joined(parts):
    return sum(parts, ints())


@case
def constants_and_prototypes_agree_with_the_headers(comm):
    headers = "chorale.h", "chorale_ml.h", "chorale/front.h"
    text = "".join((HEADERS / header).read_text() for header in headers)
    for enum, name in (Type, "type"), (Op, "op"):
        body = re.search(rf"typedef enum chorale_{name} {{(.*?)}}", text, re.DOTALL)[1]
        declared = {key: int(value) for key, value in re.findall(r"CHORALE_(\w+) = (\d+)\b", body)}
        assert declared == {member.name: member.value for member in enum}
    for name, types in _library.PROTOTYPES.items():
        parameters = re.search(rf"chorale_status chorale_{name}\((.*?)\);", text, re.DOTALL)[1]
        parameters = [] if parameters == "void" else parameters.split(",")
        for parameter, type in zip(parameters, types, strict=True):
            is_int = re.fullmatch(r"\s*(int|chorale_type|chorale_op) \w+", parameter)
            is_size = re.fullmatch(r"\s*size_t \w+", parameter)
            assert (type is ctypes.c_int) == bool(is_int), (name, parameter)
            assert (type is ctypes.c_size_t) == bool(is_size), (name, parameter)


@case
def allreduce_takes_each_format_and_operator(comm):
    assert (comm.rank, comm.size, comm.device) == (RANK, SIZE, "cpu")
    for code in "bBhHiIlLqQfd":
        for op, combine in (Op.SUM, sum), (Op.MAX, max), (Op.MIN, min):
            data = array(code, [RANK, 5 - RANK])
            comm.allreduce(data, op=op)
            assert list(data) == [combine(RANKS), combine(5 - r for r in RANKS)], (code, op)


@case
def inputs_may_be_read_only_shaped_or_raw(comm):
    result = bytearray(3)
    comm.allreduce(bytes([RANK, 1, 2]), result)
    assert list(result) == [sum(RANKS), SIZE, 2 * SIZE]
    matrix = (ctypes.c_double * 2 * 2)((1, 2), (3, RANK))
    comm.allreduce(matrix)
    assert [list(row) for row in matrix] == [[SIZE, 2 * SIZE], [3 * SIZE, sum(RANKS)]]
    pair = ints(RANK % 2, RANK)
    comm.allreduce(chorale.Buffer(pair.buffer_info()[0], 1, Type.INT32_INT32), op=Op.MAXLOC)
    assert pair == ints(1, 1)
    comm.allreduce(ints())


@case
def collectives_with_equal_parts_are_right(comm):
    everything = joined(part(r, 2) for r in RANKS)
    comm.allgather(part(RANK, 2), result := blank(2 * SIZE))
    assert result == everything
    comm.reduce_scatter(everything, result := blank(2))
    assert result == ints(*(SIZE * value for value in part(RANK, 2)))
    comm.alltoall(result := part(RANK, SIZE))
    assert result == ints(*(100 * r + RANK for r in RANKS))
    comm.scan(result := ints(RANK + 1))
    assert result == ints(sum(range(RANK + 2)))
    comm.exscan(ints(RANK + 1), result := blank(1))
    assert result == ints(sum(range(RANK + 1)) if RANK else -1)
    comm.barrier()


@case
def collectives_with_a_root_are_right(comm):
    for root in RANKS:
        everything, is_root = joined(part(r, 2) for r in RANKS), root == RANK
        comm.broadcast(result := b"abc" if is_root else bytearray(3), root=root)
        assert result == b"abc"
        comm.reduce(result := ints(RANK + 1), root=root, op=Op.MAX)
        assert result == ints(SIZE if is_root else RANK + 1)
        comm.gather(part(RANK, 2), result := blank(2 * SIZE) if is_root else None, root=root)
        assert result == (everything if is_root else None)
        comm.scatter(everything if is_root else None, result := blank(2), root=root)
        assert result == part(RANK, 2)


@case
def collectives_with_counts_are_right(comm):
    counts, everything = list(RANKS), joined(part(r, r) for r in RANKS)
    comm.allgatherv(part(RANK, RANK), result := blank(sum(counts)), counts)
    assert result == everything
    comm.reduce_scatterv(everything, result := blank(RANK), counts, op=Op.MAX)
    assert result == part(RANK, RANK)
    comm.gatherv(part(RANK, RANK), result := blank(sum(counts)), counts, root=1)
    assert result == (everything if RANK == 1 else blank(sum(counts)))
    comm.scatterv(everything, result := blank(RANK), counts, root=1)
    assert result == part(RANK, RANK)
    comm.alltoallv(ints(RANK) * sum(counts), counts, result := blank(RANK * SIZE), [RANK] * SIZE)
    assert result == joined(ints(r) * RANK for r in RANKS)


@case
def a_group_keeps_buffers_that_the_program_has_dropped(comm):
    count = 1 << 18
    for blocking in True, False:
        with chorale.Group(blocking=blocking) as group:
            comm.send(ints(RANK) * count, RIGHT)
            gc.collect()
            comm.recv(result := blank(count), LEFT)
        group.wait()
        assert group.test() and result == ints(LEFT) * count


@case
def a_request_does_not_wait_for_its_peers(comm):
    if RANK == 0:
        with chorale.Group(blocking=False) as group:
            comm.recv(result := blank(1), 1)
        assert not group.test()
        with raises(BufferError, "resize"):
            result.append(0)
    comm.barrier()
    if RANK == 0:
        group.wait()
        assert result == ints(7)
    elif RANK == 1:
        comm.send(ints(7), 0)


@case
def an_exception_drops_the_calls_of_its_group(comm):
    data = ints(1)
    with raises(KeyError, "planned"), chorale.Group():
        comm.allreduce(data)
        raise KeyError("planned")
    assert data == ints(1)
    comm.allreduce(data)
    assert data == ints(SIZE)


@case
def messages_match_by_tag(comm):
    comm.bootstrap_send(b"first", RIGHT, 1)
    comm.bootstrap_send(b"second", RIGHT, 2)
    comm.bootstrap_recv(second := bytearray(6), LEFT, 2)
    comm.bootstrap_recv(first := bytearray(5), LEFT, 1)
    assert (first, second) == (b"first", b"second")


@case
def bad_input_is_refused_and_harms_nothing(comm):
    data, error = ints(1, 2), chorale.ArgumentError
    for kind, pattern, call in (
        (TypeError, r"send \(list\) has neither", lambda: comm.allreduce([1.0])),
        (error, "send is read-only", lambda: comm.allreduce(b"abc")),
        (error, "not C-contiguous", lambda: comm.allreduce(memoryview(blank(4))[::2])),
        (error, "format", lambda: comm.allreduce((ctypes.c_int.__ctype_be__ * 2)())),
        (error, "INT32, but recv is FLOAT32", lambda: comm.allreduce(data, array("f", [0, 0]))),
        (error, f"recv has 2 elements.* {2 * SIZE}", lambda: comm.allgather(data, blank(2))),
        (error, "equal parts", lambda: comm.alltoall(blank(SIZE + 1))),
        (error, f"needs {SIZE} counts", lambda: comm.allgatherv(data, blank(2), [2])),
        (error, "root is 4294967296", lambda: comm.broadcast(data, root=1 << 32)),
        (error, "root is 99", lambda: comm.broadcast(data, root=99)),
        (error, "band", lambda: comm.allreduce(array("f", [0]), op=Op.BAND)),
        (ValueError, "not a valid Op", lambda: comm.allreduce(data, op="sum")),
        (TypeError, "stream", lambda: comm.allreduce(data, stream="default")),
        (error, "id has 3 bytes", lambda: chorale.Communicator.from_id(b"abc", 0, 1)),
        (error, "device is 'gpu'", lambda: join("unused", device="gpu")),
        (error, "timeout is 0", lambda: join("unused", timeout=0)),
    ):
        with raises(kind, pattern):
            call()
    with raises(chorale.UsageError, "inside a Group"), chorale.Group():
        comm.split(0)
    comm.allreduce(data)
    assert data == ints(SIZE, 2 * SIZE)


@case
def a_split_orders_its_ranks_by_key(comm):
    child = comm.split(0 if RANK else None, -RANK)
    assert (child is None) == (RANK == 0)
    if child:
        with child:
            child.allgather(ints(RANK), result := blank(SIZE - 1))
        assert result == ints(*range(SIZE - 1, 0, -1))
        with raises(chorale.UsageError, "destroyed"):
            child.barrier()


@case
def a_split_grows_back(comm):
    id, is_new = share("grow", chorale.create_id), RANK == SIZE - 1
    parent = comm.split(None if is_new else 0)
    if is_new:
        grown = chorale.Communicator.from_id(id, RANK, SIZE, device="cpu")
    else:
        with parent:
            grown = parent.grow(SIZE, None if RANK else id)
    with grown:
        grown.allgather(ints(RANK), result := blank(SIZE))
    assert result == ints(*RANKS)


@case
def calls_are_refused_until_a_resume(comm):
    comm.suspend()
    with raises(chorale.UsageError, "suspended"):
        comm.barrier()
    comm.resume()
    comm.allreduce(data := ints(1))
    assert data == ints(SIZE)


@case
def ranks_meet_at_an_address(comm):
    def free_address():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return f"127.0.0.1:{server.getsockname()[1]}".encode()

    address = share("address", free_address).decode()
    with chorale.Communicator.from_address(address, RANK, SIZE, device="cpu", timeout=30) as other:
        other.allreduce(data := ints(1))
    assert data == ints(SIZE)


@case
def a_mismatch_names_the_calls(comm):
    with raises(chorale.MismatchError, r"allreduce\(count 2"), join("mismatch") as other:
        other.allreduce(blank(2 if RANK else 1))


@case
def a_timeout_names_the_late_rank_and_the_others_recover(comm):
    other = join("timeout", timeout=30 if RANK else 1)
    if RANK == 0:
        with raises(TimeoutError, "rank 1"):
            other.recv(blank(1), 1)
    comm.barrier()
    with other.recover() as recovered:
        recovered.allreduce(data := ints(1))
    assert data == ints(SIZE)


@case
def another_thread_can_revoke_a_call_that_waits(comm):
    other = join("revoke")
    comm.barrier()
    if RANK == 0:
        threading.Timer(0.05, other.revoke).start()
        with raises(chorale.AbortedError, "abort"):
            other.barrier()
    else:
        with raises(chorale.PeerError, "rank 0"):
            for _ in range(3000):
                other.check()
                time.sleep(0.01)
    comm.barrier()
    other.abort()


with join("world") as world:
    case.run(world)
