"""The benchmark's table, and the machine it was measured on."""

import platform
import re
from pathlib import Path

import torch
import torchvision

from benchmarks.harness import Result, Timing
from rcnn_ops.info import build_info

HEADER = (
    "| Work | rcnn_ops | torchvision | Ratio | Target | Share of floor |\n|---|--:|--:|--:|--:|--:|"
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


def duration(timing: Timing) -> str:
    value, unit = (
        (timing.median * 1e6, "µs") if timing.median < 1e-3 else (timing.median * 1e3, "ms")
    )
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:,.{decimals}f} {unit} ±{timing.spread / 2:.0%}"


def row(result: Result) -> str:
    target = ""
    if result.target:
        target = f"{result.target:g}x" + (" (missed)" if result.ratio < result.target else "")
    cells = [result.name, duration(result.ours), duration(result.peer), f"{result.ratio:.1f}x"]
    return "| " + " | ".join([*cells, target, f"{result.floor_share:.0%}"]) + " |"
