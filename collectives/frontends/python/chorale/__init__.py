"""Collective communication for GPU and CPU ranks. docs/python.md is the manual."""

from . import ml
from ._buffer import Buffer
from ._communicator import Communicator, create_id
from ._enums import Op, Type
from ._errors import (
    AbortedError,
    ArgumentError,
    CudaError,
    Error,
    MismatchError,
    PeerError,
    ResourceError,
    TimeoutError,
    UnavailableError,
    UsageError,
)
from ._group import Group
from ._paths import INCLUDE_DIR, LIBRARY, NCCL_FRONT

__all__ = [
    "INCLUDE_DIR",
    "LIBRARY",
    "NCCL_FRONT",
    "AbortedError",
    "ArgumentError",
    "Buffer",
    "Communicator",
    "CudaError",
    "Error",
    "Group",
    "MismatchError",
    "Op",
    "PeerError",
    "ResourceError",
    "TimeoutError",
    "Type",
    "UnavailableError",
    "UsageError",
    "create_id",
    "ml",
]
