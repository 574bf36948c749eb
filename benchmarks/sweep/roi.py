from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

from benchmarks import inputs
from benchmarks.harness import Case
from benchmarks.sweep import DTYPES, op_case, roughly_close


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
    for op in ("roi_align", "roi_pool"):
        for backward in (False, True):
            suffix = ", backward" * backward
            for channels, side, count, size in shapes:
                name = f"{op}, {count:,} RoIs on {channels} x {side} x {side} to {size}{suffix}"
                yield op_case(
                    name, op, partial(_roi_inputs, channels, side, count, size), backward=backward
                )
            for label, change in changes.items():
                options = (
                    {"check": roughly_close, "peer": partial(_in_float32, op)}
                    if "16" in label
                    else {}
                )
                make = partial(_roi_inputs, 67, 50, 100, 7, change)
                yield op_case(
                    f"{op}, 67 channels, {label}{suffix}", op, make, backward=backward, **options
                )
