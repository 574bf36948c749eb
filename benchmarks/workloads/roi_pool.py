from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torchvision

import rcnn_ops
from benchmarks import inputs, peers
from benchmarks.harness import Case


def _inputs(channels: int = 512) -> tuple[Any, ...]:
    return torch.randn(1, channels, 38, 63), inputs.rois(300), 7, 63 / inputs.WIDTH


def cases() -> Iterator[Case]:
    name, both = "RoIPool, 300 RoIs on 512 x 38 x 63", (rcnn_ops.roi_pool, torchvision.ops.roi_pool)
    yield Case(name, _inputs, *both)
    yield Case(f"{name}, backward", _inputs, *both, backward=True)
    for channels in (64, 256, 512, 1024):
        yield Case(
            f"RoIPool, 300 RoIs on {channels:,} x 38 x 63",
            partial(_inputs, channels),
            rcnn_ops.roi_pool,
            peers.openvino_roi_pool,
            peer_name="OpenVINO",
        )
