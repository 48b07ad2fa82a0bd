"""Compares Chorale with NCCL and MPI in many sweeps, then prints a summary and draws plots."""

import argparse
import importlib.util
import os
import shutil
import sys
from fnmatch import fnmatch
from pathlib import Path

from runs import SWEEPS, load, save_library_size
from summary import table


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for results, which replace earlier ones")
    parser.add_argument(
        "--only", default="*", help="patterns for sweeps, as in 'cpu-*,allreduce-8'"
    )
    parser.add_argument("--nccl-lib", default="libnccl.so.2")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    status = 0
    for sweep in SWEEPS:
        for ranks in sweep.rank_counts:
            name = f"{sweep.name}-{ranks}"
            if not any(fnmatch(name, pattern) for pattern in arguments.only.split(",")):
                continue
            if sweep.is_on_gpu and not shutil.which("nvidia-smi"):
                outcome = "skipped, as there is no GPU"
            elif not sweep.is_on_gpu and len(os.sched_getaffinity(0)) < ranks:
                outcome = "skipped, as there are too few cores"
            elif sweep.run(ranks, arguments.folder, ["--nccl-lib", arguments.nccl_lib]):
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
    print(table(arguments.folder))
    if not importlib.util.find_spec("matplotlib"):
        print("There are no plots without matplotlib.", file=sys.stderr)
    elif load(arguments.folder, "allreduce", 2, "chorale"):
        from plots import draw

        print(f"The plots are in {draw(arguments.folder)}.", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
