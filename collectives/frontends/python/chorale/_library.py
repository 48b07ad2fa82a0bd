"""libchorale, through ctypes. To add a call, put its prototype in PROTOTYPES."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_size_t, c_void_p
from typing import Any

from ._errors import BY_STATUS
from ._paths import LIBRARY

IN_PROGRESS = 10
DEVICE_AUTO, DEVICE_HOST = -1, -2
TIMEOUT_NONE = -1.0
SPLIT_NONE = -1
ID_BYTES = 128


class Config(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_int),
        ("max_blocks", c_int),
        ("on_error", c_int),
        ("timeout_s", c_double),
        ("name", c_char_p),
        ("transports", c_char_p),
        ("nonblocking", c_int),
        ("reserved", c_int),
    )


class Default(ctypes.Structure):
    _fields_ = (("setting", c_char_p), ("value", c_char_p), ("source", c_char_p))


class Routing(ctypes.Structure):
    _fields_ = (
        ("experts", c_int),
        ("top_k", c_int),
        ("tokens", c_size_t),
        ("capacity", c_size_t),
        ("token_experts", c_void_p),
        ("row_experts", c_void_p),
        ("row_counts", c_void_p),
    )


_comm = _stream = _data = c_void_p
_type = _op = _rank = c_int
_handle_out, _int_out, _sizes = POINTER(c_void_p), POINTER(c_int), POINTER(c_size_t)
_config = POINTER(Config)
_routing = POINTER(Routing)
_listed = (_data, _data, c_size_t)
_even = (_data, _data, c_size_t, _type)

# The functions that return a chorale_status, without their prefix.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "defaults_set": (POINTER(Default),),
    "id_create": (c_char_p,),
    "comm_init_id": (c_char_p, _rank, c_int, _config, _handle_out),
    "comm_init_address": (c_char_p, c_char_p, _rank, c_int, _config, _handle_out),
    "comm_split": (_comm, c_int, c_int, _config, _handle_out),
    "comm_grow": (_comm, c_char_p, c_int, _config, _handle_out),
    "comm_suspend": (_comm,),
    "comm_resume": (_comm,),
    "comm_recover": (_comm, _config, _handle_out),
    "comm_sync": (_comm,),
    "comm_status": (_comm,),
    "comm_destroy": (_comm,),
    "comm_revoke": (_comm,),
    "comm_abort": (_comm,),
    "comm_rank": (_comm, _int_out),
    "comm_size": (_comm, _int_out),
    "comm_node_rank": (_comm, _int_out),
    "comm_device": (_comm, _int_out),
    "allreduce": (*_even, _op, _comm, _stream),
    "reduce": (*_even, _op, _rank, _comm, _stream),
    "reduce_scatter": (*_even, _op, _comm, _stream),
    "reduce_scatterv": (_data, _data, _sizes, _type, _op, _comm, _stream),
    "allgather": (*_even, _comm, _stream),
    "allgatherv": (_data, _data, _sizes, _sizes, _type, _comm, _stream),
    "broadcast": (*_even, _rank, _comm, _stream),
    "gather": (*_even, _rank, _comm, _stream),
    "gatherv": (_data, c_size_t, _data, _sizes, _sizes, _type, _rank, _comm, _stream),
    "scatter": (*_even, _rank, _comm, _stream),
    "scatterv": (_data, _sizes, _sizes, _data, c_size_t, _type, _rank, _comm, _stream),
    "scan": (*_even, _op, _comm, _stream),
    "exscan": (*_even, _op, _comm, _stream),
    "alltoall": (*_even, _comm, _stream),
    "alltoallv": (_data, _sizes, _sizes, _data, _sizes, _sizes, _type, _comm, _stream),
    "allreduce_to_float32": (*_even, _op, c_int, _comm, _stream),
    "reduce_scatter_to_float32": (*_even, _op, c_int, _comm, _stream),
    "allreduce_rms_norm": (*[_data] * 4, c_size_t, c_size_t, c_float, _type, _comm, _stream),
    "alltoallv_dynamic": (*_listed, *_listed, c_size_t, _type, _comm, _stream),
    "dispatch": (*_even, _routing, _comm, _stream),
    "combine": (_data, *_even, _routing, _comm, _stream),
    "barrier": (_comm, _stream),
    "send": (_data, c_size_t, _type, _rank, _comm, _stream),
    "recv": (_data, c_size_t, _type, _rank, _comm, _stream),
    "bootstrap_send": (_data, c_size_t, _rank, c_int, _comm),
    "bootstrap_recv": (_data, c_size_t, _rank, c_int, _comm),
    "group_begin": (),
    "group_end": (),
    "group_refuse": (),
    "group_end_request": (_handle_out,),
    "request_test": (_handle_out,),
    "request_wait": (_handle_out,),
}


# It is loaded on first use, because every `import torch` imports this package.
@functools.cache
def _load() -> ctypes.CDLL:
    library = ctypes.CDLL(str(LIBRARY))
    library.chorale_last_error.restype = c_char_p
    library.chorale_type_bytes.restype = c_size_t
    return library


@functools.cache
def _function(name: str) -> Callable[..., int]:
    function = _load()[f"chorale_{name}"]
    function.argtypes = PROTOTYPES[name]
    return function


def call(name: str, *arguments: object) -> bool:
    """Calls chorale_NAME without the GIL, and raises its failure. False is CHORALE_IN_PROGRESS."""
    status = _function(name)(*arguments)
    if status and status != IN_PROGRESS:
        raise BY_STATUS[status](_load().chorale_last_error().decode(errors="replace"))
    return not status


@functools.cache
def type_bytes(type: int) -> int:
    return int(_load().chorale_type_bytes(type))


@contextmanager
def defaults(*entries: Default) -> Iterator[None]:
    """Gives values to unset settings, for the ids and communicators that this thread makes."""
    table = (Default * (len(entries) + 1))(*entries)
    try:
        call("defaults_set", table)
        yield
    finally:
        call("defaults_set", None)
