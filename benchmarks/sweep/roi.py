from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

from benchmarks import inputs
from benchmarks.checks import assert_close, roughly_close
from benchmarks.harness import Case
from benchmarks.sweep import DTYPES, op_case
from benchmarks.workloads.roi_align_rotated import PEER_NAME, turn_at_random, with_grid_sample
from rcnn_ops.ops.boxes import at_least_float32


def _roi_inputs(
    channels: int, side: int, count: int, size: int, change: Any = torch.clone
) -> tuple[Any, ...]:
    features = change(torch.randn(1, channels, side, side))
    # Corners that half precision holds exactly, because torchvision needs them in it.
    rois = (inputs.rois(count) * (side / inputs.WIDTH)).bfloat16()
    return features, rois.to(features.dtype), size


def _in_float32(op: str, features: Tensor, rois: Tensor, size: int) -> Tensor:
    """What a user of torchvision must do with bfloat16."""
    return getattr(torchvision.ops, op)(features.float(), rois.float(), size).to(features.dtype)


def _rotated_inputs(make: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
    features, rois, size = make()
    return features, turn_at_random(at_least_float32(rois)), size, 1.0, 2


def _close_despite_rounded_places(ours: Any, theirs: Any) -> None:
    """The two place a sample by different formulas, and at 2,000 px floats are 1e-4 px apart."""
    assert_close(ours, theirs, share=1e-3)


def _case(op: str, label: str, make: Callable[[], tuple[Any, ...]], backward: bool) -> Case:
    options: dict[str, Any] = {"backward": backward}
    if "float16" in label:
        options |= {"check": roughly_close, "peer": partial(_in_float32, op)}
    if op == "roi_align_rotated":
        options.setdefault("check", _close_despite_rounded_places)
        options |= {"peer": with_grid_sample, "peer_name": PEER_NAME}
        make = partial(_rotated_inputs, make)
    return op_case(f"{op}, {label}" + ", backward" * backward, op, make, **options)


def cases() -> Iterator[Case]:
    shapes = [(c, 50, 100, 7) for c in (1, 3, 19, 2048)]
    shapes += [
        (1, 8, 1, 1),
        (64, 1000, 1, 7),
        (1, 2000, 1, 28),
        (16, 14, 10_000, 7),
        (64, 50, 100, 1),
        (64, 50, 100, 28),
    ]
    changes = {str(dtype): partial(Tensor.to, dtype=dtype) for dtype in DTYPES}
    changes["channels-last"] = partial(Tensor.contiguous, memory_format=torch.channels_last)
    for op in ("roi_align", "roi_pool", "roi_align_rotated"):
        for backward in (False, True):
            for channels, side, count, size in shapes:
                label = f"{count:,} RoIs on {channels} x {side} x {side} to {size}"
                yield _case(op, label, partial(_roi_inputs, channels, side, count, size), backward)
            for label, change in changes.items():
                make = partial(_roi_inputs, 67, 50, 100, 7, change)
                yield _case(op, f"67 channels, {label}", make, backward)
