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
        return launches.report(cases, device, stem.with_suffix(".md"))
    bandwidth = harness.measure_bandwidth(device)
    machine = report.describe_machine(device, bandwidth)
    lines = [machine, "", report.HEADER]
    print(*lines, sep="\n")
    results, wrong = [], []
    for case in cases:
        try:
            results.append(harness.measure(case, device, options.rounds, bandwidth))
            lines.append(report.row(results[-1]))
        except AssertionError as error:
            wrong.append(f"{case.name}: {error}")
            lines.append(report.untimed_row(case, "results differ"))
        except harness.PeerError:
            lines.append(report.untimed_row(case, "fails"))
        except ModuleNotFoundError as error:
            lines.append(report.untimed_row(case, f"{error.name} is not installed"))
        print(lines[-1], flush=True)

    stem.with_suffix(".md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    record = {"machine": machine, "results": [dataclasses.asdict(result) for result in results]}
    stem.with_suffix(".json").write_text(json.dumps(record, indent=1))
    if results:
        report.draw_chart(results, machine, stem.with_suffix(".png"))
    if wrong:
        raise SystemExit("\n".join(wrong))


if __name__ == "__main__":
    main()
