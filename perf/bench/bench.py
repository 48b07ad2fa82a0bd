"""Compares Chorale with NCCL and MPI in many sweeps, then prints a summary and draws plots."""

import argparse
import importlib.util
import os
import shutil
import sys
from fnmatch import fnmatch
from pathlib import Path

from runs import SWEEPS, load, save_library_size
from summary import tables


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for results, which replace earlier ones")
    parser.add_argument(
        "--only", default="*", help="patterns for sweeps, as in 'cpu-*,allreduce-8'"
    )
    parser.add_argument("--nccl-lib", default="libnccl.so.2")
    parser.add_argument(
        "--mpi",
        nargs=3,
        action="append",
        default=[],
        metavar=("NAME", "BUILD", "LAUNCHER"),
        help="a further MPI for the CPU sweeps, the build that was made with it, and its launcher",
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    status = 0
    on_cpus = [sweep for sweep in SWEEPS if not sweep.is_on_gpu]
    for sweep in [*SWEEPS, *(sweep.on_mpi(*mpi) for mpi in arguments.mpi for sweep in on_cpus)]:
        for ranks in sweep.rank_counts:
            name = f"{sweep.name}-{ranks}"
            if not any(fnmatch(name, pattern) for pattern in arguments.only.split(",")):
                continue
            if lack := sweep.lack(ranks):
                outcome = f"skipped, as {lack}"
            elif sweep.run(ranks, arguments.folder, arguments.nccl_lib):
                outcome = "done"
            else:
                (arguments.folder / f"{name}.json").unlink(missing_ok=True)
                outcome, status = "FAILED", 1
            print(f"{name}: {outcome}", file=sys.stderr)
    library = Path(
        os.environ.get("BUILD", Path(__file__).parents[2] / "build"), "lib/libchorale.so"
    )
    if library.exists() and shutil.which("strip"):
        save_library_size(library, arguments.folder)
    print(tables(arguments.folder))
    if not importlib.util.find_spec("matplotlib"):
        print("There are no plots without matplotlib.", file=sys.stderr)
    elif load(arguments.folder, "allreduce", 2, "chorale"):
        from plots import draw

        print(f"The plots are in {draw(arguments.folder)}.", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
