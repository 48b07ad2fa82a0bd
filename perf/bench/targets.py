"""The project's targets for speed, and how the saved results compare."""

from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from runs import MOVERS, Times, load

KIB, MIB = 1 << 10, 1 << 20
RANK_COUNTS = (2, 4, 8)


@dataclass(frozen=True)
class Target:
    """A goal for the peer's time over Chorale's. The peer is the best of `peers` at each size."""

    title: str
    goals: tuple[float | None, ...]  # by rank count, or one for all
    sweeps: tuple[str, ...]
    peers: tuple[tuple[str, str], ...]  # a sweep, or "" for the same one, and a contender in it
    least: int = 0
    most: int = 1 << 40
    is_for_every_size: bool = False

    def ratios(self, folder: Path, sweep: str, ranks: int) -> list[float]:
        own = load(folder, sweep, ranks, "chorale")
        peers: list[Times] = [load(folder, name or sweep, ranks, who) for name, who in self.peers]
        return [
            min(peer[size] for peer in peers) / time
            for size, time in own.items()
            if self.least <= size <= self.most and all(size in peer for peer in peers)
        ]

    def cell(self, folder: Path, column: int) -> str:
        each = [self.ratios(folder, sweep, RANK_COUNTS[column]) for sweep in self.sweeps]
        if not all(each):
            return "not run"
        ratios = [ratio for some in each for ratio in some]
        figure = min(ratios) if self.is_for_every_size else geometric_mean(ratios)
        goal = self.goals[column % len(self.goals)]
        return f"{figure:.2f}" if goal is None or figure >= goal else f"**{figure:.2f}**"


NCCL, COPY, MPI = (("", "nccl"),), (("", "copy"),), (("", "mpi"),)
BEST = (("allreduce", "nccl"), ("registered", "nccl"), ("registered-capped", "nccl"))
PLAIN, REGISTERED = ("allreduce",), ("registered",)
EVERY = (*PLAIN, *MOVERS, "sendrecv", "allreduce-bf16", "reduce_scatter-bf16")

TARGETS = [
    Target("Allreduce to 64 KiB, against NCCL", (2.2, 3, 3.5), PLAIN, NCCL, most=64 * KIB),
    Target("The same, against NCCL's best", (1.3,), PLAIN, BEST, most=64 * KIB),
    Target("Allreduce, 256 KiB to 16 MiB", (1.8,), PLAIN, NCCL, 256 * KIB, 16 * MIB),
    Target("Allreduce from 64 MiB", (1.2,), PLAIN, NCCL, 64 * MIB),
    Target("Registered from 1 MiB, against NCCL's best", (1.2,), REGISTERED, BEST, MIB),
    Target("Registered, 256 MiB, against a copy", (0.88,), REGISTERED, COPY, 256 * MIB),
    *(Target(f"`{name}`", (1.8,), (name,), NCCL) for name in MOVERS),
    Target("Send/recv to 64 KiB", (2,), ("sendrecv",), NCCL, most=64 * KIB),
    Target("Send/recv, 256 MiB, against a copy", (0.55,), ("sendrecv",), COPY, 256 * MIB),
    Target("The same, registered", (0.85,), ("sendrecv-registered",), COPY),
    Target("The worst size of any of these", (0.95,), EVERY, NCCL, is_for_every_size=True),
    Target(
        "Misaligned allreduce at its worst size, against aligned",
        (0.667,),
        ("misaligned",),
        (("allreduce", "chorale"),),
        is_for_every_size=True,
    ),
    *(Target(f"Allreduce on {n} blocks", (None,), (f"{n}-blocks",), NCCL) for n in (8, 16)),
    Target("CPU allreduce, against MPI", (2,), ("cpu-allreduce",), MPI),
    Target("Its worst size", (1,), ("cpu-allreduce",), MPI, is_for_every_size=True),
    *(Target(f"CPU `{name}`", (1.3,), (f"cpu-{name}",), MPI) for name in MOVERS),
]


def table(folder: Path) -> str:
    """Markdown, with what falls short in bold."""
    rows = [["Work", "Target", *(f"{ranks} ranks" for ranks in RANK_COUNTS)]]
    for target in TARGETS:
        goals = ", ".join(f"{goal:g}" for goal in target.goals if goal)
        cells = [target.cell(folder, column) for column in range(len(RANK_COUNTS))]
        rows.append([target.title, goals, *cells])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])
