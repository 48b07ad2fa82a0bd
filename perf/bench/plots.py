"""Plots of allreduce's latency and bandwidth."""

from pathlib import Path

from matplotlib.figure import Figure
from runs import GPU_RANKS, load
from summary import MIB

LINES = (
    ("Chorale", "allreduce", "chorale", "C0-"),
    ("NCCL", "allreduce", "nccl", "C1-"),
    ("NCCL, set to be repeatable", "repeatable", "nccl", "C1:"),
)


def name_size(size: int) -> str:
    units = ("B", "KiB", "MiB", "GiB")
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {units[power]}"


def draw(folder: Path) -> Path:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    latencies, bandwidths = figure.subplots(2, len(GPU_RANKS))
    for ranks, latency, bandwidth in zip(GPU_RANKS, latencies, bandwidths, strict=True):
        for label, sweep, who, style in LINES:
            times = load(folder, sweep, ranks, who)
            small = {size: time for size, time in times.items() if size <= MIB}
            large = {
                size: 2 * (ranks - 1) / ranks * size / time / 1000
                for size, time in times.items()
                if size >= MIB
            }
            for axes, points in ((latency, small), (bandwidth, large)):
                if points:
                    axes.plot([*map(name_size, points)], [*points.values()], style, label=label)
        latency.set(title=f"Allreduce on {ranks} ranks", ylabel="µs", ylim=0)
        latency.tick_params("x", labelsize="small")
        bandwidth.set(ylabel="Bus bandwidth, GB/s", ylim=0)
    latencies[0].legend()
    path = folder / "allreduce.png"
    figure.savefig(path, dpi=80)
    return path
