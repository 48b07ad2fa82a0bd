"""The harness of the framework tests, whose ranks share set-up data as files in $SHARED_DIR."""

import os
import sys
import time
import traceback
from pathlib import Path

RANK = int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
SIZE = int(os.environ.get("WORLD_SIZE") or os.environ["OMPI_COMM_WORLD_SIZE"])
SHARED_DIR = Path(os.environ["SHARED_DIR"])
RIGHT, LEFT = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def share(name, make):
    """Return the bytes that `make` gives on rank 0."""
    path = SHARED_DIR / name
    if RANK == 0:
        path.with_suffix(".part").write_bytes(make())
        path.with_suffix(".part").rename(path)
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline, f"rank 0 has not shared {name}"
        time.sleep(0.01)
    return path.read_bytes()


def report(line):
    """The ranks share their output, so a line is written whole and starts afresh."""
    os.write(sys.stdout.fileno(), f"\n{line}\n".encode())


def check(name, case, *arguments):
    """Run a case. A failure ends the rank, since its calls are then out of step."""
    try:
        case(*arguments)
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        report(f"FAIL {name}: rank {RANK}: {' '.join(repr(error).split())[:400]}")
        sys.exit(1)
    if RANK == 0:
        report(f"PASS {name}")
