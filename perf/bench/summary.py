"""The summary tables of `make bench`, computed from the saved results."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from runs import (
    BLOCKS,
    COLLECTIVES,
    CPU_COLLECTIVES,
    CPU_RANKS,
    GPU_RANKS,
    GROUPS,
    STAGED,
    TYPES,
    load,
    on_each_mpi,
    read,
)

MIB = 1 << 20

Ratios = Callable[[Path, int], list[float]]  # by size; empty if the sweep has not run
Figure = Callable[[Path, int], str | None]


def against(own: tuple[str, str], *peers: tuple[str, str], min_bytes: int = 0) -> Ratios:
    """The best peer's time over Chorale's. Each pair is a sweep and a contender in it."""

    def ratios(folder: Path, ranks: int) -> list[float]:
        others = [load(folder, sweep, ranks, who) for sweep, who in peers]
        return [
            min(other[size] for other in others) / time
            for size, time in load(folder, own[0], ranks, own[1]).items()
            if size >= min_bytes and all(size in other for other in others)
        ]

    return ratios


def against_nccl(sweep: str, is_eager: bool = False) -> Ratios:
    own, peer = ("eager", "nccl_eager") if is_eager else ("chorale", "nccl")
    return against((sweep, own), (sweep, peer))


def against_best_mpi(sweep: str) -> Ratios:
    """At each size, the ratio from the run whose MPI was the fastest."""

    def ratios(folder: Path, ranks: int) -> list[float]:
        runs = [
            (load(folder, name, ranks, "mpi"), load(folder, name, ranks, "chorale"))
            for name in on_each_mpi(folder, sweep, ranks)
        ]
        sizes = runs[0][0] if runs else {}
        best = (min((mpi[size], own[size]) for mpi, own in runs) for size in sizes)
        return [mpi / own for mpi, own in best]

    return ratios


def of_ml_call(call: str, peer: str) -> Ratios:
    def ratios(folder: Path, ranks: int) -> list[float]:
        shapes = read(folder, f"ml-{ranks}").get("time_us", {}).get(call, {})
        return [times[peer] / times["chorale"] for times in shapes.values()]

    return ratios


def mean_and_worst(*parts: Ratios) -> Figure:
    def figure(folder: Path, ranks: int) -> str | None:
        each = [part(folder, ranks) for part in parts]
        if not all(each):
            return None
        ratios = [ratio for some in each for ratio in some]
        mean = f"{geometric_mean(ratios):.2f}"
        return f"{mean} ({min(ratios):.2f})" if len(ratios) > 1 else mean

    return figure


def send_gb_s(folder: Path, ranks: int) -> str | None:
    rows = read(folder, f"send-{ranks}").get("rows", [])
    rates = (row["out_of_place"]["chorale"]["algbw_gb_s"] / row["max_blocks"] for row in rows)
    return ", ".join(f"{rate:.0f}" for rate in rates) or None


def start_up_ratio(folder: Path, ranks: int) -> str | None:
    contenders = read(folder, f"allreduce-{ranks}").get("contenders", {})
    own, peer = (contenders.get(who, {}).get("start_up_ms") for who in ("chorale", "nccl"))
    return f"{peer / own:.0f}" if own and peer else None


def gpu_mib(folder: Path, ranks: int) -> str | None:
    each = read(folder, f"allreduce-{ranks}").get("ranks", [])
    sizes = [rank["gpu_bytes"] / MIB for rank in each if "gpu_bytes" in rank]
    return f"{max(sizes):.0f}" if sizes else None


def library_mb(folder: Path, _ranks: int) -> str | None:
    saved = read(folder, "library")
    return f"{saved['stripped_bytes'] / 1e6:.1f}" if saved else None


@dataclass(frozen=True)
class Row:
    title: str
    figure: Figure


def both_ways(title: str, sweep: str) -> Iterable[Row]:
    yield Row(f"{title}, in graphs", mean_and_worst(against_nccl(sweep)))
    yield Row(f"{title}, eager", mean_and_worst(against_nccl(sweep, is_eager=True)))


def registered(name: str) -> Ratios:
    return against((name, "chorale"), (f"{name}-registered", "chorale"))


NCCL_MODES = [(sweep, "nccl") for sweep in ("equal", "windows", "windows-capped")]

GPU_ROWS = [
    *(row for name in (*COLLECTIVES, "sendrecv") for row in both_ways(f"`{name}`", name)),
    *(row for calls in GROUPS for row in both_ways(f"Groups of {calls}", f"group-{calls}")),
    *(
        Row(
            f"`{name}` from 16 MiB, both on 4, 8 and 16 blocks",
            mean_and_worst(*(against_nccl(f"{name}-on-{blocks}") for blocks in BLOCKS)),
        )
        for name in STAGED
    ),
    Row("Those from 4 MiB, against Chorale registered", mean_and_worst(*map(registered, STAGED))),
    Row(
        "Registered allreduce, against NCCL's best",
        mean_and_worst(against(("windows", "chorale"), *NCCL_MODES)),
    ),
    Row("Allreduce, against repeatable NCCL", mean_and_worst(against_nccl("repeatable"))),
    *(
        Row(
            f"Misaligned or odd {name}, against aligned",
            mean_and_worst(
                *(against((sweep, who), (sweep, "chorale")) for who in ("odd", "shifted"))
            ),
        )
        for name, sweep in ((name, f"offsets-{name}") for name in TYPES)
    ),
    *(
        Row(title, mean_and_worst(of_ml_call(call, peer)))
        for title, call, peer in (
            ("Dispatch and combine", "experts", "nccl"),
            ("Reduce-scatter to float32", "reduce_scatter", "nccl"),
            ("Allreduce with RMSNorm", "rms_norm", "nccl"),
            ("That, against Chorale's allreduce and a norm kernel", "rms_norm", "unfused"),
        )
    ),
    Row("One-way send on 4, 8 and 16 blocks, in GB/s for each", send_gb_s),
    Row("Start-up, against NCCL", start_up_ratio),
    Row("GPU memory of a rank, in MiB", gpu_mib),
    Row("The stripped library, in MB", library_mb),
]

CPU_ROWS = [
    *(
        Row(f"`{name}`", mean_and_worst(against_best_mpi(f"cpu-{name}")))
        for name in CPU_COLLECTIVES
    ),
    Row("Allreduce beside a busy process", mean_and_worst(against_best_mpi("cpu-busy"))),
    Row("Allreduce with two ranks on each core", mean_and_worst(against_best_mpi("cpu-crowded"))),
]


def table(folder: Path, title: str, rows: list[Row], rank_counts: Sequence[int]) -> str:
    cells = [[title, *(f"{ranks} ranks" for ranks in rank_counts)]]
    cells += [[row.title, *(row.figure(folder, n) or "-" for n in rank_counts)] for row in rows]
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([lines[0], "|---" * len(cells[0]) + "|", *lines[1:]])


def tables(folder: Path) -> str:
    """Return the summary as Markdown."""
    gpu = table(folder, "GPU ranks", GPU_ROWS, GPU_RANKS)
    return f"{gpu}\n\n{table(folder, 'CPU ranks', CPU_ROWS, CPU_RANKS)}"
