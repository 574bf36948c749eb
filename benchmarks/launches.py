"""What a row asks of the GPU: each launch and its time, which leaves out the host's share."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks import harness

HEADER = (
    "| Work | Launches | Their time | Peer | Its launches | Their time | Ratio |\n"
    "|---|--:|--:|---|--:|--:|--:|"
)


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


def _short(name: str) -> str:
    for noise in ("void ", "(anonymous namespace)::", "rcnn::", "at::native::"):
        name = name.replace(noise, "")
    return name.partition("(")[0][:70]


def report(cases: list[harness.Case], device: torch.device, path: Path) -> None:
    """Prints our launches, and saves a table of both sides' totals."""
    table = [HEADER]
    for case in cases:
        torch.manual_seed(0)
        ours, peer = map(_launches, harness.bind_fresh_inputs(case, device)[1:])
        (count, time), (peer_count, peer_time) = (
            map(sum, zip(*side.values(), strict=True)) for side in (ours, peer)
        )
        table.append(
            f"| {case.name} | {count:,.0f} | {time:,.1f} µs | {case.peer_name} | {peer_count:,.0f} "
            f"| {peer_time:,.1f} µs | {peer_time / time:.1f}x |"
        )
        print(table[-1])
        for name, (repeats, share) in ours.items():
            print(f"{share:10.1f} µs {repeats:3g} x {_short(name)}", flush=True)
    path.write_text("\n".join(table) + "\n", encoding="utf-8")
