"""Checks every op against its peers, times them in turns, and prints and saves the table."""

import argparse
import dataclasses
import json
from pathlib import Path

import torch

from benchmarks import harness, launches, passes, report


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument("--only", default="", metavar="REGEX", help="rows whose name matches")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side in a pass")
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
    if not (cases := passes.chosen_cases(options)):
        parser.error(f"no row matches --only {options.only!r}")

    torch.set_num_threads(options.threads)
    device = torch.device(options.device)
    options.out.mkdir(parents=True, exist_ok=True)
    stem = options.out / f"{device}{'-sweep' * options.sweep}{'-launches' * options.launches}"
    if options.launches:
        return launches.report(cases, device, stem.with_suffix(".txt"))
    bandwidth = harness.measure_bandwidth(device)
    machine = report.describe_machine(device, bandwidth)
    lines, results, differences = [machine, "", report.HEADER], [], []
    for case, outcome in zip(cases, passes.measure_all(options, cases), strict=True):
        if isinstance(outcome, harness.Result):
            results.append(outcome)
            lines.append(report.row(outcome, bandwidth))
        else:
            lines.append(report.untimed_row(case, outcome.reason))
            differences += [outcome.difference] if outcome.difference else []

    print("", *lines, sep="\n")
    stem.with_suffix(".md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    rows = [dataclasses.asdict(result) | {"ratio": result.ratio} for result in results]
    stem.with_suffix(".json").write_text(
        json.dumps({"machine": machine, "results": rows}, indent=1)
    )
    report.draw_chart(results, machine, stem.with_suffix(".png"))
    if differences:
        raise SystemExit("\n".join(differences))


if __name__ == "__main__":
    main()
