"""The summary table of `make bench`, computed from the saved results."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from runs import OTHER_COLLECTIVES, Times, load, read

KIB, MIB = 1 << 10, 1 << 20
RANK_COUNTS = (2, 4, 8)


@dataclass(frozen=True)
class Speedup:
    """A row with the peer's time over Chorale's. The peer is the best of `peers` at each size."""

    title: str
    sweeps: tuple[str, ...]
    peers: tuple[tuple[str, str], ...]  # a sweep, or "" for the same one, and a contender in it
    min_bytes: int = 0
    max_bytes: int = 1 << 40
    is_worst_case: bool = False  # the lowest ratio, in place of the geometric mean
    who: str = "chorale"

    def ratios(self, folder: Path, sweep: str, ranks: int) -> list[float]:
        own = load(folder, sweep, ranks, self.who)
        peers: list[Times] = [load(folder, name or sweep, ranks, who) for name, who in self.peers]
        return [
            min(peer[size] for peer in peers) / time
            for size, time in own.items()
            if self.min_bytes <= size <= self.max_bytes and all(size in peer for peer in peers)
        ]

    def figure(self, folder: Path, ranks: int) -> float | None:
        each = [self.ratios(folder, sweep, ranks) for sweep in self.sweeps]
        if not all(each):
            return None
        ratios = [ratio for some in each for ratio in some]
        return min(ratios) if self.is_worst_case else geometric_mean(ratios)


@dataclass(frozen=True)
class Measure:
    """A row with any other figure, which is None where it has not been measured."""

    title: str
    figure: Callable[[Path, int], float | None]


def eager_excess_us(folder: Path, ranks: int) -> float | None:
    eager, launch, graph = (
        load(folder, "variants", ranks, who) for who in ("eager", "launch", "chorale")
    )
    small = (size for size in launch if size <= 64 * KIB)
    return max((eager[size] - launch[size] - graph[size] for size in small), default=None)


def start_up_ratio(folder: Path, ranks: int) -> float | None:
    contenders = read(folder, f"allreduce-{ranks}").get("contenders", {})
    own, peer = (contenders.get(who, {}).get("start_up_ms") for who in ("chorale", "nccl"))
    return peer / own if own and peer else None


def gpu_mib(folder: Path, ranks: int) -> float | None:
    each = read(folder, f"allreduce-{ranks}").get("ranks", [])
    return max((rank["gpu_bytes"] / MIB for rank in each if "gpu_bytes" in rank), default=None)


def library_mb(folder: Path, _ranks: int) -> float | None:
    saved = read(folder, "library")
    return saved["stripped_bytes"] / 1e6 if saved else None


NCCL, COPY, MPI = (("", "nccl"),), (("", "copy"),), (("", "mpi"),)
BEST = (("allreduce", "nccl"), ("registered", "nccl"), ("registered-capped", "nccl"))
PLAIN, REGISTERED = ("allreduce",), ("registered",)
EVERY = (*PLAIN, *OTHER_COLLECTIVES, "sendrecv", "allreduce-bf16", "reduce_scatter-bf16")

ROWS: list[Speedup | Measure] = [
    Speedup("Allreduce to 64 KiB, against NCCL", PLAIN, NCCL, max_bytes=64 * KIB),
    Speedup("The same, against NCCL's best", PLAIN, BEST, max_bytes=64 * KIB),
    Speedup("Allreduce, 256 KiB to 16 MiB", PLAIN, NCCL, 256 * KIB, 16 * MIB),
    Speedup("Allreduce from 64 MiB", PLAIN, NCCL, 64 * MIB),
    Speedup("Registered from 1 MiB, against NCCL's best", REGISTERED, BEST, MIB),
    Speedup("Registered, 256 MiB, against a copy", REGISTERED, COPY, 256 * MIB),
    *(Speedup(f"`{name}`", (name,), NCCL) for name in OTHER_COLLECTIVES),
    Speedup("Send/recv to 64 KiB", ("sendrecv",), NCCL, max_bytes=64 * KIB),
    Speedup("Send/recv, 256 MiB, against a copy", ("sendrecv",), COPY, 256 * MIB),
    Speedup("The same, registered", ("sendrecv-registered",), COPY),
    Speedup("The worst size of any of these", EVERY, NCCL, is_worst_case=True),
    *(
        Speedup(title, ("variants",), (("", "chorale"),), is_worst_case=True, who=who)
        for title, who in (
            ("Misaligned allreduce at its worst size, against aligned", "shifted"),
            ("The same with an odd count", "odd"),
        )
    ),
    Measure("Eager to 64 KiB: most µs over a launch and the time in a graph", eager_excess_us),
    *(Speedup(f"Allreduce on {n} blocks", (f"{n}-blocks",), NCCL) for n in (8, 16)),
    Speedup("CPU allreduce, against MPI", ("cpu-allreduce",), MPI),
    Speedup("Its worst size", ("cpu-allreduce",), MPI, is_worst_case=True),
    *(Speedup(f"CPU `{name}`", (f"cpu-{name}",), MPI) for name in OTHER_COLLECTIVES),
    Measure("Start-up, against NCCL", start_up_ratio),
    Measure("GPU memory of a rank, in MiB", gpu_mib),
    Measure("The stripped library, in MB", library_mb),
]


def cell(figure: float | None) -> str:
    return "not run" if figure is None else f"{figure:.2f}"


def table(folder: Path) -> str:
    """Return the summary as Markdown."""
    rows = [["Work", *(f"{ranks} ranks" for ranks in RANK_COUNTS)]]
    rows += [[row.title, *(cell(row.figure(folder, n)) for n in RANK_COUNTS)] for row in ROWS]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])
