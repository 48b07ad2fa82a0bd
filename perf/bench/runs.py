"""The sweeps of `make bench`, and their saved results."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

FORMAT_VERSION = 1
OTHER_COLLECTIVES = ("allgather", "reduce_scatter", "alltoall", "broadcast")

Times = dict[int, float]  # in µs, by bytes


@dataclass(frozen=True)
class Sweep:
    name: str
    arguments: str  # for perf/compare
    variables: dict[str, str] = field(default_factory=dict)  # {cap} is 128 / ranks

    @property
    def is_on_gpu(self) -> bool:
        return self.arguments.startswith("gpu")

    @property
    def rank_counts(self) -> tuple[int, ...]:
        return (2, 4, 8) if self.is_on_gpu else (2, 8)

    def run(self, ranks: int, folder: Path, flags: list[str]) -> bool:
        variables = {name: value.format(cap=128 // ranks) for name, value in self.variables.items()}
        path = folder / f"{self.name}-{ranks}.json"
        command = [str(Path(__file__).parents[1] / "compare"), *self.arguments.split(), *flags]
        with path.with_suffix(".txt").open("w") as table:
            return not subprocess.call(
                [*command, "--json", str(path)],
                stdout=table,
                env=os.environ | variables | {"RANKS": str(ranks)},
            )


SWEEPS = [
    Sweep("allreduce", "gpu allreduce"),
    Sweep("registered", "gpu allreduce -R 2"),
    Sweep("registered-capped", "gpu allreduce -R 2", {"NCCL_SYM_CTAS": "{cap}"}),
    Sweep("variants", "gpu allreduce --vs none,odd,shifted,eager,launch --large-iters 4 -w 1"),
    Sweep("sendrecv-registered", "gpu sendrecv -R 1 -b 256M"),
    *(Sweep(name, f"gpu {name}") for name in (*OTHER_COLLECTIVES, "sendrecv")),
    *(Sweep(f"{name}-bf16", f"gpu {name} -d bfloat16") for name in ("allreduce", "reduce_scatter")),
    *(
        Sweep(f"{cap}-blocks", "gpu allreduce", {"CHORALE_MAX_BLOCKS": cap, "NCCL_MAX_CTAS": cap})
        for cap in ("8", "16")
    ),
    *(Sweep(f"cpu-{name}", f"cpu {name}") for name in ("allreduce", *OTHER_COLLECTIVES)),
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
    """Return a contender's times out of place, or in place for CPU broadcast, as MPI needs."""
    rows = read(folder, f"{name}-{ranks}").get("rows", [])
    placement = "in_place" if name == "cpu-broadcast" else "out_of_place"
    cells = {row["bytes"]: row[placement].get(who) for row in rows}
    return {size: cell["time_us"] for size, cell in cells.items() if cell}
