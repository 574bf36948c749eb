from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torchvision

import rcnn_ops
from benchmarks import inputs, peers
from benchmarks.harness import Case


def _inputs(ratio: int, layout: torch.memory_format = torch.contiguous_format) -> tuple[Any, ...]:
    features = torch.randn(1, 256, 100, 168).contiguous(memory_format=layout)
    return features, inputs.rois(1000), 7, 1 / 8, ratio


def cases() -> Iterator[Case]:
    name, both = (
        "RoIAlign, 1,000 RoIs on 256 x 100 x 168",
        (rcnn_ops.roi_align, torchvision.ops.roi_align),
    )
    yield Case(name, partial(_inputs, 2), *both, 15)
    yield Case(f"{name}, backward", partial(_inputs, 2), *both, 20, backward=True)
    yield Case(f"{name}, channels-last", partial(_inputs, 2, torch.channels_last), *both)
    yield Case(f"{name}, adaptive sampling", partial(_inputs, -1), *both)
    yield Case(
        name,
        partial(_inputs, 2),
        rcnn_ops.roi_align,
        peers.onnxruntime_roi_align,
        8,
        peer_name="ONNX Runtime",
    )
