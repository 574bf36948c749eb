from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import rcnn_ops
from benchmarks.harness import Case, Run


def _inputs(rows: int) -> tuple[Tensor, Tensor]:
    return torch.randn(rows, 4), torch.randn(rows, 4)


def _both_passes(loss: Run, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    value = loss(input.requires_grad_(), target)
    return value, torch.autograd.grad(value, input)[0]


def _bytes_moved(_: object, input: Tensor, target: Tensor) -> int:
    return 5 * input.nbytes  # each pass reads both; one writes the gradient


def cases() -> Iterator[Case]:
    ours = partial(_both_passes, rcnn_ops.smooth_l1_loss)
    peer = partial(_both_passes, torch.nn.functional.smooth_l1_loss)
    for rows, target in [(256, 1), (1_000_000, 2)]:
        name = f"Smooth-L1, {rows:,} x 4, forward and backward"
        yield Case(
            name, partial(_inputs, rows), ours, peer, target, target, bytes_moved=_bytes_moved
        )
