"""What a row asks of the GPU: each launch and its time, which leaves out the host's share."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks import harness


def _launches(call: Callable[[], Any]) -> dict[str, tuple[float, float]]:
    """By kernel, copy or fill: how often it runs in a call, and for how many microseconds."""
    call()
    began = perf_counter()
    call()
    torch.cuda.synchronize()
    calls = 10 if perf_counter() - began < 0.01 else 1  # thousands of launches are slow to record
    with profile(activities=[ProfilerActivity.CUDA]) as recording:
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
    times = defaultdict(list)
    for event in recording.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            times[event.name].append(event.device_time)
    return {name: (len(own) / calls, sum(own) / calls) for name, own in times.items()}


def kernel_seconds(case: harness.Case, device: torch.device) -> tuple[float, float]:
    """How long our call and the peer's keep the GPU busy."""
    torch.manual_seed(0)
    _, ours, peer = harness.bind_fresh_inputs(case, device)
    return _totals(_launches(ours))[1] / 1e6, _totals(_launches(peer))[1] / 1e6


def _totals(launches: dict[str, tuple[float, float]]) -> tuple[float, float]:
    """The number of launches in a call, and their microseconds."""
    counts, times = zip(*launches.values(), strict=True)
    return sum(counts), sum(times)


def _short(name: str) -> str:
    for noise in ("void ", "(anonymous namespace)::", "rcnn::", "at::native::"):
        name = name.replace(noise, "")
    return name.partition("(")[0][:70]


def report(cases: list[harness.Case], device: torch.device, path: Path) -> None:
    """Prints and saves our launches in each row."""
    lines = []
    for case in cases:
        torch.manual_seed(0)
        try:
            ours = _launches(harness.bind_fresh_inputs(case, device)[1])
        except ModuleNotFoundError:  # the row's inputs or peer need a package that is absent
            continue
        count, total = _totals(ours)
        lines.append(f"{case.name}: {count:g} launches, {total:,.1f} µs")
        for name, (repeats, share) in ours.items():
            lines.append(f"{share:10.1f} µs {repeats:3g} x {_short(name)}")
    print(*lines, sep="\n")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
