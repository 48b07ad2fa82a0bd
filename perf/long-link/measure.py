"""Time two CPU ranks on an emulated long link, beside its raw rate and the simulation's prediction.

A point is COLLECTIVE:BYTES:PIECES. PIECES is `default`, `gpu` for the pieces that GPU ranks get, or
SLOT_BYTESxDEPTH. The status is 77 if the link cannot be made here.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
LAUNCH_APART = HERE.parents[1] / "test" / "launch-apart"
FIRST_ADDRESS = "10.79.0.1"
SKIPPED = 77
TIMEOUT_S = 300
COLUMNS = "{:<15} {:>6} {:>8} {:>9} {:>9} {:>13}"
STANDARD_POINTS = [
    f"{collective}:64M:{pieces}"
    for collective in ("allreduce", "allgather", "sendrecv")
    for pieces in ("default", "gpu")
]


def output_of(command: list[str], settings: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        command, env=os.environ | (settings or {}), stdout=subprocess.PIPE, timeout=TIMEOUT_S
    )
    if done.returncode:
        sys.exit(SKIPPED if done.returncode == SKIPPED else f"{' '.join(command)} failed")
    return done.stdout.decode()


@dataclass
class Link:
    build: Path
    megabits: int
    round_trip_ms: float
    transport: str

    def launch(self, command: list[str], settings: dict[str, str] | None = None) -> str:
        shape = [f"{self.build}/perf/delay-line", str(self.megabits), f"{self.round_trip_ms}ms"]
        return output_of([str(LAUNCH_APART), "--long-link", *shape, "ab", *command], settings)

    def raw_gb_s(self) -> float:
        return int(self.launch([sys.executable, str(HERE / "raw_rate.py"), FIRST_ADDRESS])) / 1e9

    def settings_for(self, collective: str, size: str, pieces: str) -> dict[str, str]:
        if pieces == "default":
            return {}
        if pieces == "gpu":
            words = output_of([f"{self.build}/perf/gpu-pieces", collective, size]).split()
            return dict(word.split("=") for word in words)
        slot_bytes, depth = pieces.split("x")
        return {"CHORALE_SLOT_BYTES": slot_bytes, "CHORALE_DEPTH": depth}

    def time(self, collective: str, size: str, settings: dict[str, str]) -> tuple[float, float]:
        """The time in microseconds and the bus bandwidth of one call, in the faster placement."""
        with tempfile.NamedTemporaryFile(dir=self.build) as file:
            flags = ["-b", size, "-e", size, "-n", "1", "-w", "0", "-c", "0", "--json", file.name]
            self.launch(
                [f"{self.build}/bin/chorale-perf", collective, "--device", "host", *flags],
                settings | {"CHORALE_TRANSPORT": self.transport},
            )
            row = json.loads(Path(file.name).read_text())["rows"][0]
        cells = (row[placement]["chorale"] for placement in ("out_of_place", "in_place"))
        return min((cell["time_us"], cell["busbw_gb_s"]) for cell in cells if cell)

    def predict(self, collective: str, size: str, settings: dict[str, str], gb_s: float) -> str:
        simulate = self.build / "perf" / "simulate"
        if collective == "sendrecv" or not simulate.exists():
            return "-"
        figures = [f"--set=nic_gb_s={gb_s}", f"--set=network_hop_us={self.round_trip_ms * 500}"]
        command = [str(simulate), "--cpu", "--node-ranks=1", *figures, collective, size, "2"]
        return f"{float(output_of(command, settings).split()[0]) / 1e3:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("points", nargs="*", default=STANDARD_POINTS)
    parser.add_argument("--megabits", type=int, default=400)
    parser.add_argument("--round-trip-ms", type=float, default=20)
    parser.add_argument("--transport", default="tcp", help="one that runs over sockets")
    arguments = parser.parse_intermixed_args()
    points = [point.split(":") for point in arguments.points]
    if any(len(point) != 3 for point in points):
        parser.error("a point is COLLECTIVE:BYTES:PIECES")
    link = Link(
        arguments.build.resolve(), arguments.megabits, arguments.round_trip_ms, arguments.transport
    )
    raw_gb_s = link.raw_gb_s()
    print(f"# raw rate: {raw_gb_s * 8e3:.1f} Mb/s")
    print(COLUMNS.format("# collective", "bytes", "pieces", "% of raw", "ms", "predicted ms"))
    for collective, size, pieces in points:
        settings = link.settings_for(collective, size, pieces)
        time_us, gb_s = link.time(collective, size, settings)
        figures = f"{100 * gb_s / raw_gb_s:.1f}", f"{time_us / 1e3:.1f}"
        predicted = link.predict(collective, size, settings, raw_gb_s)
        print(COLUMNS.format(collective, size, pieces, *figures, predicted), flush=True)


if __name__ == "__main__":
    main()
