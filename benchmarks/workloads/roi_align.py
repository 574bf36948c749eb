from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import rcnn_ops
from benchmarks import inputs, peers
from benchmarks.checks import assert_close
from benchmarks.harness import Case, Run


def _inputs(
    ratio: int, layout: torch.memory_format = torch.contiguous_format, count: int = 1000
) -> tuple[Any, ...]:
    features = torch.randn(1, 256, 100, 168).contiguous(memory_format=layout)
    return features, inputs.rois(count), 7, 1 / 8, ratio


def _under_autocast(pool: Run, features: Tensor | list[Tensor], *rest: Any) -> Tensor:
    """torchvision then pools in float32, without which it would round the boxes to float16.

    Channels come last in the result's shape, so that a contiguous gradient is channels-last.
    """
    with torch.autocast(tree_leaves(features)[0].device.type, torch.float16):
        return pool(features, *rest).permute(0, 2, 3, 1)


def in_mixed_precision(case: Case) -> Iterator[Case]:
    """Both passes of a row as large trainings run them, on float16 channels-last maps."""

    def narrow(features: Tensor) -> Tensor:
        return features.to(torch.float16, memory_format=torch.channels_last)

    def make_inputs() -> tuple[Any, ...]:
        features, *rest = case.make_inputs()
        return tree_map_only(Tensor, narrow, features), *rest

    forward = Case(
        f"{case.name}, float16 channels-last",
        make_inputs,
        partial(_under_autocast, case.ours),
        partial(_under_autocast, case.peer),
        check=partial(assert_close, share=2e-3),
    )
    yield forward
    yield replace(forward, name=f"{forward.name}, backward", backward=True)


def cases() -> Iterator[Case]:
    name, both = (
        "RoIAlign, 1,000 RoIs on 256 x 100 x 168",
        (rcnn_ops.roi_align, torchvision.ops.roi_align),
    )
    yield (forward := Case(name, partial(_inputs, 2), *both))
    yield Case(f"{name}, backward", partial(_inputs, 2), *both, backward=True)
    yield Case(f"{name}, channels-last", partial(_inputs, 2, torch.channels_last), *both)
    yield Case(f"{name}, adaptive sampling", partial(_inputs, -1), *both)
    yield from in_mixed_precision(forward)
    for count in (512, 1000):  # outputs on either side of what malloc reuses
        yield Case(
            f"RoIAlign, {count:,} RoIs on 256 x 100 x 168",
            partial(_inputs, 2, count=count),
            rcnn_ops.roi_align,
            peers.onnxruntime_roi_align,
            peer_name="ONNX Runtime",
        )
