"""Checks, then times, our op and its peers in turns."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.checks import assert_close

Run = Callable[..., Any]


class PeerError(Exception):
    """The peer cannot do a row, mostly for want of memory."""


@dataclass
class Case:
    """One row of the table."""

    name: str
    make_inputs: Callable[[], tuple[Any, ...]]
    """Builds CPU arguments from torch's global generator."""
    ours: Run
    peer: Run
    check: Callable[[Any, Any], None] = assert_close
    peer_name: str | None = "torchvision"
    """None if no library does this work. `peer` is then only for the check, and is not timed."""
    backward: bool = False
    """Time the gradient of the first argument instead."""
    bytes_moved: Callable[..., int] | None = None
    """From the output and the arguments, if not the size of them all."""


@dataclass
class Timing:
    median: float
    spread: float
    """The interquartile range, as a share of the median."""


@dataclass
class Result:
    name: str
    ours: Timing
    peer_name: str | None
    peer: Timing | None
    moved_bytes: int
    """Of the inputs and outputs."""
    kernel_seconds: tuple[float, float] | None = None
    """Ours and the peer's, on the GPU alone. Measured where the host may be what bounds a call."""

    @property
    def ratio(self) -> float | None:
        return self.peer.median / self.ours.median if self.peer else None


def both_passes(loss: Run, input: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
    value = loss(input.requires_grad_(), *rest)
    return value, torch.autograd.grad(value, input)[0]


def size_in_bytes(*values: Any) -> int:
    return sum(leaf.nbytes for leaf in tree_leaves(values) if isinstance(leaf, Tensor))


def _seconds_per_call(calls: list[Callable[[], Any]], repeats: int, device: torch.device) -> float:
    schedule = [calls[i % len(calls)] for i in range(repeats)]
    if device.type == "cpu":
        began = time.perf_counter()
        for call in schedule:
            call()
        return (time.perf_counter() - began) / repeats
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    for call in schedule:
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / repeats


def time_in_turns(
    contenders: list[list[Callable[[], Any]]], device: torch.device, rounds: int
) -> list[Timing]:
    """Each contender is one call per copy of the inputs. A turn lasts at least about 20 ms."""
    repeats = []
    for calls in contenders:
        _seconds_per_call(calls, len(calls), device)  # warm-up
        repeats.append(max(len(calls), int(0.02 / _seconds_per_call(calls, len(calls), device))))
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for calls, count, own in zip(contenders, repeats, samples, strict=True):
            own.append(_seconds_per_call(calls, count, device))
    quartiles = [statistics.quantiles(own, n=4, method="inclusive") for own in samples]
    return [Timing(median, (high - low) / median) for low, median, high in quartiles]


def measure_bandwidth(device: torch.device) -> float:
    """Bytes read plus bytes written per second, copying far more than any cache holds."""
    source = torch.ones(1 << 26, device=device)
    target = torch.empty_like(source)
    (timing,) = time_in_turns([[lambda: target.copy_(source)]], device, rounds=9)
    return 2 * source.nbytes / timing.median


def _bind(run: Run, inputs: tuple[Any, ...], backward: bool) -> Callable[[], Any]:
    if not backward:
        return lambda: run(*inputs)
    first = tree_map_only(Tensor, lambda tensor: tensor.detach().requires_grad_(), inputs[0])
    output = run(first, *inputs[1:])
    grad = torch.rand(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    return lambda: torch.autograd.grad(output, first, grad, retain_graph=True)


def bind_fresh_inputs(
    case: Case, device: torch.device
) -> tuple[Any, Callable[[], Any], Callable[[], Any]]:
    """New inputs, and our call and the peer's on them."""
    inputs = tree_map_only(Tensor, lambda x: x.detach().to(device), case.make_inputs())
    return inputs, _bind(case.ours, inputs, case.backward), _bind(case.peer, inputs, case.backward)


def measure(case: Case, device: torch.device, rounds: int) -> Result:
    torch.manual_seed(0)
    inputs, first, first_peer = bind_fresh_inputs(case, device)
    output = first()
    try:
        expected = first_peer()
    except RuntimeError as error:
        raise PeerError(str(error)) from error
    case.check(output, expected)
    if case.backward:
        moved = size_in_bytes(output, case.ours(*inputs))
    else:
        moved = (case.bytes_moved or size_in_bytes)(output, *inputs)
    del output, expected

    # Quick calls on small inputs rotate, or the CPU would learn their branches and a GPU would
    # cache them.
    slowest = max(_seconds_per_call([call], 1, device) for call in (first, first_peer))
    budget = 4 << 20 if device.type == "cpu" else 200 << 20
    extra = min(63, budget // max(size_in_bytes(inputs), 1), int(0.1 / slowest))
    copies = [(first, first_peer), *(bind_fresh_inputs(case, device)[1:] for _ in range(extra))]
    ours, peer = map(list, zip(*copies, strict=True))
    if case.peer_name is None:
        return Result(case.name, time_in_turns([ours], device, rounds)[0], None, None, moved)
    own, other = time_in_turns([ours, peer], device, rounds)
    return Result(case.name, own, case.peer_name, other, moved)
