"""The sweeps of `make bench`, and their saved results."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

FORMAT_VERSION = 1
PERF = Path(__file__).parents[1]
GPU_RANKS, CPU_RANKS = (2, 4, 8), (2, 8, 16)
STAGED = ("allreduce", "allgather", "reduce_scatter")
COLLECTIVES = (*STAGED, "alltoall", "broadcast", "reduce", "gather", "scatter")
CPU_COLLECTIVES = (*STAGED, "alltoall", "broadcast", "barrier")
BLOCKS, GROUPS, TYPES = (4, 8, 16), (16, 64), ("float", "bfloat16")

Times = dict[int, float]  # in µs, by bytes


@contextmanager
def busy_process() -> Iterator[None]:
    """Keep the first core busy, for ten minutes at most."""
    core = str(min(os.sched_getaffinity(0)))
    command = ["taskset", "-c", core, "timeout", "600", "sh", "-c", "while :; do :; done"]
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


@dataclass(frozen=True)
class Sweep:
    name: str
    arguments: str  # for perf/compare
    variables: dict[str, str] = field(default_factory=dict)  # {cap} is 128 / ranks
    has_busy_core: bool = False
    ranks_per_core: int = 1

    @property
    def is_on_gpu(self) -> bool:
        return self.arguments.startswith("gpu")

    @property
    def rank_counts(self) -> tuple[int, ...]:
        is_crowded = self.has_busy_core or self.ranks_per_core > 1
        return GPU_RANKS if self.is_on_gpu else CPU_RANKS[-1:] if is_crowded else CPU_RANKS

    def on_mpi(self, name: str, build: str, launcher: str) -> "Sweep":
        variables = self.variables | {"BUILD": build, "MPIRUN": launcher}
        return replace(self, name=f"{self.name}@{name}", variables=variables)

    def lack(self, ranks: int) -> str | None:
        """Return why it cannot run here."""
        if self.is_on_gpu:
            return None if shutil.which("nvidia-smi") else "there is no GPU"
        return "there are too few cores" if len(os.sched_getaffinity(0)) < ranks else None

    def command(self, path: Path, nccl: str) -> list[str]:
        flags = ["--nccl-lib", nccl, "--json", str(path)]
        return [str(PERF / "compare"), *self.arguments.split(), *flags]

    def run(self, ranks: int, folder: Path, nccl: str) -> bool:
        if self.has_busy_core:
            with busy_process():
                return replace(self, has_busy_core=False).run(ranks, folder, nccl)
        variables = {name: value.format(cap=128 // ranks) for name, value in self.variables.items()}
        path = folder / f"{self.name}-{ranks}.json"
        command = self.command(path, nccl)
        if self.ranks_per_core > 1:
            cores = sorted(os.sched_getaffinity(0))[:ranks]
            command = ["taskset", "-c", ",".join(map(str, cores)), *command]
        with path.with_suffix(".txt").open("w") as table:
            return not subprocess.call(
                command,
                stdout=table,
                env=os.environ | variables | {"RANKS": str(ranks * self.ranks_per_core)},
            )


class TorchSweep(Sweep):
    """Its argument is a program of perf/compare-torch."""

    @property
    def is_on_gpu(self) -> bool:
        return True

    def lack(self, ranks: int) -> str | None:
        has_torch = importlib.util.find_spec("torch")
        return super().lack(ranks) if has_torch else "there is no PyTorch"

    def command(self, path: Path, nccl: str) -> list[str]:
        variables = [f"JSON={path}", f"PYTHON={sys.executable}"]
        return ["env", *variables, str(PERF / "compare-torch"), nccl, self.arguments]


BOTH_WAYS = "--vs eager,nccl_eager"
WHOLE_GPU = {"BLOCKS": "{cap}"}
REPEATABLE = {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple", "NCCL_MAX_CTAS": "1"}
CROWDED = "cpu allreduce -b 16 -e 64K -f 16"

SWEEPS = [
    *(Sweep(name, f"gpu {name} {BOTH_WAYS}") for name in (*COLLECTIVES, "sendrecv")),
    *(
        Sweep(f"{name}-on-{blocks}", f"gpu {name} -b 16M --vs none,nccl", {"BLOCKS": str(blocks)})
        for name in STAGED
        for blocks in BLOCKS
    ),
    *(Sweep(f"{name}-registered", f"gpu {name} -b 4M -R 1 --vs none") for name in STAGED),
    Sweep("equal", "gpu allreduce --vs none,nccl", WHOLE_GPU),
    Sweep("windows", "gpu allreduce -R 2 --vs none,nccl", WHOLE_GPU),
    Sweep(
        "windows-capped",
        "gpu allreduce -R 2 --vs none,nccl",
        WHOLE_GPU | {"NCCL_SYM_CTAS": "{cap}"},
    ),
    *(
        Sweep(f"group-{calls}", f"gpu allreduce -m {calls} -e 16K -n 30 --vs none,nccl {BOTH_WAYS}")
        for calls in GROUPS
    ),
    Sweep("send", "gpu send -b 256M --blocks 4,8,16 --vs none"),
    *(Sweep(f"offsets-{name}", f"gpu allreduce -d {name} --vs none,odd,shifted") for name in TYPES),
    Sweep("repeatable", "gpu allreduce --large-iters 1 -G 1 -n 50 --vs none,nccl", REPEATABLE),
    TorchSweep("ml", "ml"),
    *(Sweep(f"cpu-{name}", f"cpu {name}") for name in CPU_COLLECTIVES),
    Sweep("cpu-busy", f"{CROWDED} -n 3000", has_busy_core=True),
    Sweep("cpu-crowded", f"{CROWDED} -n 10 -w 2", ranks_per_core=2),
]


def save_library_size(library: Path, folder: Path) -> None:
    with NamedTemporaryFile() as stripped:
        subprocess.check_call(["strip", "-o", stripped.name, library])
        saved = {"format_version": FORMAT_VERSION, "stripped_bytes": os.path.getsize(stripped.name)}
    (folder / "library.json").write_text(json.dumps(saved) + "\n")


def read(folder: Path, name: str) -> dict[str, Any]:
    """Return a saved JSON file, or {} if its sweep has not run."""
    path = folder / f"{name}.json"
    if not path.exists():
        return {}
    saved: dict[str, Any] = json.loads(path.read_text())
    if saved["format_version"] != FORMAT_VERSION:
        raise SystemExit(f"bench: {path} has format {saved['format_version']}")
    return saved


def load(folder: Path, name: str, ranks: int, who: str) -> Times:
    """Return a contender's times in the placement that was measured, without empty calls."""
    saved = read(folder, f"{name}-{ranks}")
    rows = [
        row for row in saved.get("rows", []) if row["bytes"] or saved["collective"] == "barrier"
    ]
    cells = {row["bytes"]: row["out_of_place"].get(who) or row["in_place"].get(who) for row in rows}
    return {size: cell["time_us"] for size, cell in cells.items() if cell}


def on_each_mpi(folder: Path, name: str, ranks: int) -> list[str]:
    """Return the names under which a CPU sweep has run."""
    paths = [*folder.glob(f"{name}-{ranks}.json"), *folder.glob(f"{name}@*-{ranks}.json")]
    return [path.stem.removesuffix(f"-{ranks}") for path in paths]
