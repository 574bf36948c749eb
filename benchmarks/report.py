"""The benchmark's table, and the machine it was measured on."""

import platform
import re
from pathlib import Path

import torch
import torchvision
from matplotlib.figure import Figure

from benchmarks.harness import Case, Result, Timing
from rcnn_ops.info import build_info

HEADER = (
    "| Work | rcnn_ops | Peer | Its time | Ratio | Target | Share of floor |\n"
    "|---|--:|---|--:|--:|--:|--:|"
)


def describe_machine(device: torch.device, bandwidth: float) -> str:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        kernels = build_info()["CPU kernels"].split()[0]
        hardware = f"{model[1] if model else platform.machine()}, {kernels}, "
        hardware += f"{torch.get_num_threads()} threads"
    return (
        f"{hardware}; copies {bandwidth / 1e9:.0f} GB/s; "
        f"torch {torch.__version__}, torchvision {torchvision.__version__}"
    )


def _duration(seconds: float) -> str:
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:,.{decimals}f} {unit}"


def _time_cell(timing: Timing, kernel_seconds: float | None) -> str:
    call = f"{_duration(timing.median)} ±{timing.spread / 2:.0%}"
    return call if kernel_seconds is None else f"{call} ({_duration(kernel_seconds)})"


def row(result: Result) -> str:
    target = ""
    if result.target:
        target = f"{result.target:g}x" + (" (missed)" if result.ratio < result.target else "")
    our_kernels, peer_kernels = result.kernel_seconds or (None, None)
    cells = [
        result.name,
        _time_cell(result.ours, our_kernels),
        result.peer_name,
        _time_cell(result.peer, peer_kernels),
        f"{result.ratio:.1f}x",
    ]
    return "| " + " | ".join([*cells, target, f"{result.floor_share:.0%}"]) + " |"


def untimed_row(case: Case, reason: str) -> str:
    return f"| {case.name} | | {case.peer_name} | {reason} | | | |"


def draw_chart(results: list[Result], machine: str, path: Path) -> None:
    figure = Figure(figsize=(10, 1.2 + 0.24 * len(results)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:orange" if r.ratio < (r.target or 1) else "tab:blue" for r in results]
    bars = axes.barh(range(len(results)), [r.ratio - 1 for r in results], left=1, color=colours)
    axes.bar_label(bars, [f"{r.ratio:.1f}x" for r in results], padding=3, fontsize=8)
    axes.set_yticks(range(len(results)), [f"{r.name} ({r.peer_name})" for r in results], fontsize=8)
    axes.set(xscale="log", xlabel="times faster than the peer (orange: under its target)")
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.margins(x=0.1)
    figure.suptitle(machine, fontsize=9)
    figure.savefig(path, dpi=90)
