"""Times the rows with and without one of torch's settings, and takes each side's better time.

torch reads these settings once, so each pass has a process of its own.
"""

import dataclasses
import importlib
import multiprocessing
import os
import pkgutil
import re
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from operator import attrgetter
from typing import NamedTuple
from unittest import mock

import torch

from benchmarks import harness, launches, peers, sweep, workloads
from benchmarks.harness import Case, Result

SETTINGS = {"cpu": "THP_MEM_ALLOC_ENABLE", "cuda": "TORCHINDUCTOR_CUDAGRAPHS"}
"""Huge pages for torch's large tensors; CUDA graphs for `torch.compile`."""


class Untimed(NamedTuple):
    reason: str
    difference: str = ""
    """Between our result and the peer's."""


Outcome = Result | Untimed


def chosen_cases(options: Namespace) -> list[Case]:
    package = sweep if options.sweep else workloads
    return [
        case
        for module in pkgutil.iter_modules(package.__path__)
        for case in importlib.import_module(f"{package.__name__}.{module.name}").cases()
        if re.search(options.only, case.name, re.IGNORECASE)
        and (options.device == "cpu" or case.peer_name not in peers.CPU_ONLY)
    ]


def _outcome(case: Case, device: torch.device, rounds: int) -> Outcome:
    try:
        return harness.measure(case, device, rounds)
    except AssertionError as error:
        return Untimed("results differ", f"{case.name}: {error}")
    except harness.PeerError:
        return Untimed("fails")
    except ModuleNotFoundError as error:
        return Untimed(f"{error.name} is not installed")


def _may_be_host_bound(result: Result, is_sweep: bool) -> bool:
    """Of the sweep's many short rows, only those that lose are worth the profiler's time."""
    if not result.peer or result.ours.median > 250e-6 or result.peer.median > 10e-3:
        return False
    return result.peer.median < result.ours.median or not is_sweep


def _one_pass(options: Namespace, numbers: list[int]) -> dict[int, Outcome]:
    torch.set_num_threads(options.threads)
    cases, device, outcomes = chosen_cases(options), torch.device(options.device), {}
    setting = SETTINGS[options.device]
    for number in numbers:
        print(f"{setting}={os.environ[setting]}: {cases[number].name}", flush=True)
        outcomes[number] = _outcome(cases[number], device, options.rounds)
    if device.type == "cuda" and os.environ[setting] == "0":
        # Last, because the profiler slows the launches that follow it.
        for number, result in outcomes.items():
            if isinstance(result, Result) and _may_be_host_bound(result, options.sweep):
                result.kernel_seconds = launches.kernel_seconds(cases[number], device)
    return outcomes


def _in_a_new_process(options: Namespace, numbers: list[int], value: str) -> dict[int, Outcome]:
    with (
        mock.patch.dict(os.environ, {SETTINGS[options.device]: value}),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(_one_pass, options, numbers).result()


def better_of(first: Result, second: Outcome) -> Outcome:
    if isinstance(second, Untimed):
        return second if second.difference else first
    median = attrgetter("median")
    peer = min(filter(None, [first.peer, second.peer]), key=median, default=None)
    return dataclasses.replace(first, ours=min(first.ours, second.ours, key=median), peer=peer)


def measure_all(options: Namespace, cases: list[Case]) -> list[Outcome]:
    outcomes = _in_a_new_process(options, [*range(len(cases))], "0")
    again = {
        number: result
        for number, result in outcomes.items()
        if isinstance(result, Result)
        and (options.device == "cpu" or result.peer_name == "torch.compile")
    }
    if again:
        for number, outcome in _in_a_new_process(options, [*again], "1").items():
            outcomes[number] = better_of(again[number], outcome)
    return list(outcomes.values())
