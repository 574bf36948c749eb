"""Checks every op against its peers, times them in turns, and prints and saves the table."""

import argparse
import dataclasses
import importlib
import json
import pkgutil
import re
from pathlib import Path

import torch

from benchmarks import harness, launches, peers, report, sweep, workloads


def _may_be_host_bound(result: harness.Result, is_sweep: bool) -> bool:
    """Of the sweep's many short rows, only those that lose are worth the profiler's time."""
    is_quick = result.ours.median < 250e-6 and result.peer.median < 10e-3
    return is_quick and (result.ratio < 1 or not is_sweep)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument("--only", default="", metavar="REGEX", help="rows whose name matches")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=9, help="turns for each contender")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), metavar="FOLDER")
    parser.add_argument(
        "--sweep", action="store_true", help="odd shapes, dtypes and layouts instead"
    )
    parser.add_argument(
        "--launches",
        action="store_true",
        help="list each row's GPU kernels and their times instead",
    )
    options = parser.parse_args()
    if options.launches and options.device != "cuda":
        parser.error("--launches needs a GPU")
    if options.device == "cuda" and default_device != "cuda":
        parser.error("--device is cuda, but torch sees no GPU")
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    package = sweep if options.sweep else workloads
    cases = [
        case
        for module in pkgutil.iter_modules(package.__path__)
        for case in importlib.import_module(f"{package.__name__}.{module.name}").cases()
        if re.search(options.only, case.name, re.IGNORECASE)
        and (options.device == "cpu" or case.peer_name not in peers.CPU_ONLY)
    ]
    if not cases:
        parser.error(f"no row matches --only {options.only!r}")

    torch.set_num_threads(options.threads)
    device = torch.device(options.device)
    options.out.mkdir(parents=True, exist_ok=True)
    stem = options.out / f"{device}{'-sweep' * options.sweep}{'-launches' * options.launches}"
    if options.launches:
        return launches.report(cases, device, stem.with_suffix(".txt"))
    bandwidth = harness.measure_bandwidth(device)
    machine = report.describe_machine(device, bandwidth)
    print(machine, "", report.HEADER, sep="\n")
    lines, timed, wrong = [], {}, []
    for number, case in enumerate(cases):
        try:
            timed[number] = harness.measure(case, device, options.rounds, bandwidth)
            lines.append(report.row(timed[number]))
        except AssertionError as error:
            wrong.append(f"{case.name}: {error}")
            lines.append(report.untimed_row(case, "results differ"))
        except harness.PeerError:
            lines.append(report.untimed_row(case, "fails"))
        except ModuleNotFoundError as error:
            lines.append(report.untimed_row(case, f"{error.name} is not installed"))
        print(lines[-1], flush=True)

    # Last, because the profiler slows the launches that follow it.
    for number, result in timed.items():
        if device.type == "cuda" and _may_be_host_bound(result, options.sweep):
            result.kernel_seconds = launches.kernel_seconds(cases[number], device)
            lines[number] = report.row(result)

    results, lines = list(timed.values()), [machine, "", report.HEADER, *lines]
    stem.with_suffix(".md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    record = {"machine": machine, "results": [dataclasses.asdict(result) for result in results]}
    stem.with_suffix(".json").write_text(json.dumps(record, indent=1))
    if results:
        report.draw_chart(results, machine, stem.with_suffix(".png"))
    if wrong:
        raise SystemExit("\n".join(wrong))


if __name__ == "__main__":
    main()
