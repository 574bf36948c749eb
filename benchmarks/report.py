"""The benchmark's table, and the machine it was measured on."""

import platform
import re
from pathlib import Path

import torch
import torchvision
from matplotlib.figure import Figure

from benchmarks.harness import Case, Result, Timing
from rcnn_ops.info import build_info

HEADER = "| Work | rcnn_ops | Peer | Its time | Ratio | Share of floor |\n|---|--:|---|--:|--:|--:|"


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


def row(result: Result, bandwidth: float) -> str:
    our_kernels, peer_kernels = result.kernel_seconds or (None, None)
    cells = [result.name, _time_cell(result.ours, our_kernels), result.peer_name or "", "", ""]
    if result.peer:
        cells[3:] = _time_cell(result.peer, peer_kernels), f"{result.ratio:.1f}x"
    floor_share = result.moved_bytes / bandwidth / result.ours.median
    return "| " + " | ".join([*cells, f"{floor_share:.0%}"]) + " |"


def untimed_row(case: Case, reason: str) -> str:
    return f"| {case.name} | | {case.peer_name or ''} | {reason} | | |"


def draw_chart(results: list[Result], machine: str, path: Path) -> None:
    """Of the rows that have a peer, if there are any."""
    names = [f"{result.name} ({result.peer_name})" for result in results if result.ratio]
    ratios = [result.ratio for result in results if result.ratio]
    if not ratios:
        return
    figure = Figure(figsize=(10, 1.2 + 0.24 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:orange" if ratio < 1 else "tab:blue" for ratio in ratios]
    bars = axes.barh(range(len(ratios)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.1f}x" for ratio in ratios], padding=3, fontsize=8)
    axes.set_yticks(range(len(ratios)), names, fontsize=8)
    axes.set(xscale="log", xlabel="times faster than the peer")
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    axes.margins(x=0.1)
    figure.suptitle(machine, fontsize=9)
    figure.savefig(path, dpi=90)
