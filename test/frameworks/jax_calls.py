"""JAX's collectives, with one process for each rank."""

import socket

import jax
import numpy as np
from harness import LEFT, RANK, SIZE, check, share
from jax.sharding import Mesh, NamedSharding, PartitionSpec

RANKS = range(SIZE)


def find_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}".encode()


def data(rank, count, dtype):
    return (np.arange(SIZE * count) % 1021 * (rank + 1) + rank).astype(dtype)


def expect_output(collective, wanted, dtypes=(np.float32, np.int16)):
    """`wanted` takes the list of all ranks' inputs."""
    spec = PartitionSpec("ranks")
    mapped = jax.jit(jax.shard_map(collective, mesh=MESH, in_specs=spec, out_specs=spec))
    for count, dtype in zip((300_007, 5), dtypes, strict=True):
        inputs = [data(rank, count, dtype) for rank in RANKS]
        given = jax.make_array_from_process_local_data(NamedSharding(MESH, spec), inputs[RANK])
        np.testing.assert_array_equal(mapped(given).addressable_data(0), wanted(inputs))


address = share("address", find_address).decode()
jax.distributed.initialize(
    address, SIZE, RANK, [0], "deactivate", 60, coordinator_bind_address=address
)
MESH = Mesh(np.array(sorted(jax.devices("gpu"), key=lambda each: each.process_index)), ("ranks",))
RING = [(rank, (rank + 1) % SIZE) for rank in RANKS]

check("psum", expect_output, lambda x: jax.lax.psum(x, "ranks"), sum, (np.float32, np.int32))
check(
    "all_gather",
    expect_output,
    lambda x: jax.lax.all_gather(x, "ranks", tiled=True),
    np.concatenate,
)
check(
    "all_to_all",
    expect_output,
    lambda x: jax.lax.all_to_all(x, "ranks", 0, 0, tiled=True),
    lambda inputs: np.concatenate([np.split(each, SIZE)[RANK] for each in inputs]),
)
check(
    "ppermute",
    expect_output,
    lambda x: jax.lax.ppermute(x, "ranks", RING),
    lambda inputs: inputs[LEFT],
)
