"""A client that loads the library and calls it as vLLM does, with PyTorch for memory and graphs."""

import ctypes
import os
from ctypes import POINTER, byref, c_int, c_size_t, c_void_p

import torch
from harness import RANK, SIZE, check, share
from torch_start import DEVICE

FLOAT32, BFLOAT16, SUM = 7, 9, 0


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


nccl = ctypes.CDLL(os.environ["VLLM_NCCL_SO_PATH"])
nccl.ncclGetLastError.restype = ctypes.c_char_p
nccl.ncclCommInitRank.argtypes = [POINTER(c_void_p), c_int, UniqueId, c_int]
nccl.ncclAllReduce.argtypes = [c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p]


def call(function, *arguments):
    assert function(*arguments) == 0, nccl.ncclGetLastError(None)


def make_id():
    made = UniqueId()
    call(nccl.ncclGetUniqueId, byref(made))
    return bytes(made)


def connect(name):
    comm = c_void_p()
    unique_id = UniqueId.from_buffer_copy(share(name, make_id))
    call(nccl.ncclCommInitRank, byref(comm), SIZE, unique_id, RANK)
    return comm


def all_reduce(comm, given):
    taken = torch.empty_like(given)
    kind = {torch.float32: FLOAT32, torch.bfloat16: BFLOAT16}[given.dtype]
    stream = torch.cuda.current_stream().cuda_stream
    arguments = (given.data_ptr(), taken.data_ptr(), given.numel(), kind, SUM, comm, stream)
    call(nccl.ncclAllReduce, *arguments)
    return taken


def data(rank, count, salt):
    return ((torch.arange(count, device=DEVICE) + salt) % 7 + rank).bfloat16()


def total(count, salt):
    return sum(data(rank, count, salt) for rank in range(SIZE))


def fifty_graphs_replay_in_any_order():
    comm, pool, graphs = connect("graphs"), torch.cuda.graph_pool_handle(), []
    all_reduce(comm, torch.zeros(1, device=DEVICE))
    for tokens in range(50, 0, -1):
        graph, given = torch.cuda.CUDAGraph(), data(RANK, 512 * tokens**2, 0)
        with torch.cuda.graph(graph, pool):
            taken = all_reduce(comm, all_reduce(comm, given) * (RANK == 1))
        graphs.append((graph, given, taken))
    for salt in range(150):
        graph, given, taken = graphs[salt * 17 % 50]
        given.copy_(data(RANK, len(given), salt))
        graph.replay()
        assert torch.equal(all_reduce(comm, data(RANK, 99, salt)), total(99, salt))
        assert torch.equal(taken, total(len(given), salt))
    call(nccl.ncclCommDestroy, comm)  # before its graphs


def three_communicators_finish_beside_a_matrix_product():
    comms = [connect(f"beside-{number}") for number in range(3)]
    streams = [torch.cuda.Stream() for _ in comms]
    counts = (1000, 500_000, 16_000_000)
    givens = [data(RANK, count, 1) for count in counts]
    matrix = torch.randn(8192, 8192, device=DEVICE, dtype=torch.bfloat16)
    product, takens = matrix @ matrix, []
    torch.cuda.synchronize()
    for _ in range(20):
        torch.matmul(matrix, matrix, out=product)
        for comm, stream, given in zip(comms, streams, givens, strict=True):
            with torch.cuda.stream(stream):
                takens.append(all_reduce(comm, given))
    torch.cuda.synchronize()
    assert all(torch.equal(taken, total(len(taken), 1)) for taken in takens)
    for comm in comms:
        call(nccl.ncclCommDestroy, comm)


torch.cuda.set_device(DEVICE)
for case in (fifty_graphs_replay_in_any_order, three_communicators_finish_beside_a_matrix_product):
    check(case.__name__, case)
