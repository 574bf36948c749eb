from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import rcnn_ops
from benchmarks import peers
from benchmarks.harness import Case, both_passes, size_in_bytes


def _inputs(rows: int) -> tuple[Tensor, Tensor]:
    return torch.randn(rows, 4), torch.randn(rows, 4)


def _weighted_inputs() -> tuple[Tensor, ...]:
    return *_inputs(1_000_000), (torch.rand(1_000_000, 1) < 0.25).float()


def _weighted_formula(input: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return (torch.nn.functional.smooth_l1_loss(input, target, reduction="none") * weight).mean()


def _bytes_moved(_: object, input: Tensor, *rest: Tensor) -> int:
    return size_in_bytes(input, input, rest)  # the gradient is of the size of the input


def cases() -> Iterator[Case]:
    ours = partial(both_passes, rcnn_ops.smooth_l1_loss)
    peer = partial(both_passes, torch.nn.functional.smooth_l1_loss)
    for rows in 256, 1_000_000:
        name = f"Smooth-L1, {rows:,} x 4, forward and backward"
        yield Case(
            name,
            partial(_inputs, rows),
            ours,
            peer,
            peer_name="torch",
            bytes_moved=_bytes_moved,
        )
    name = "Weighted smooth-L1, 1,000,000 x 4, forward and backward"
    compiled = partial(both_passes, peers.compiled(_weighted_formula))
    yield Case(
        name,
        _weighted_inputs,
        ours,
        compiled,
        peer_name="torch.compile",
        bytes_moved=_bytes_moved,
    )
