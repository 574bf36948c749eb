from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
import torchvision
from torch import Tensor, nn

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case
from benchmarks.workloads.roi_align import in_mixed_precision

NAMES = ["0", "1", "2", "3"]


def _inputs(images: int, count: int, layout: torch.memory_format) -> tuple[list[Tensor], ...]:
    maps = [
        torch.randn(images, 256, *grid).contiguous(memory_format=layout)
        for grid in inputs.GRIDS[:4]
    ]
    return maps, [inputs.clustered(count, 100) for _ in range(images)]


def _pool(module: nn.Module, features: list[Tensor], boxes: list[Tensor]) -> Tensor:
    return module(dict(zip(NAMES, features, strict=True)), boxes, [inputs.SIZE] * len(boxes))


def case(
    name: str,
    images: int,
    count: int,
    size: int,
    layout: torch.memory_format = torch.contiguous_format,
) -> Case:
    ours, peer = (
        partial(_pool, ops.MultiScaleRoIAlign(NAMES, size, 2))
        for ops in (rcnn_ops, torchvision.ops)
    )
    return Case(name, partial(_inputs, images, count, layout), ours, peer)


def cases() -> Iterator[Case]:
    name = "Pyramid RoIAlign, 1,000 RoIs x 256 channels"
    yield (forward := case(name, 1, 1000, 7))
    yield replace(forward, name=f"{name}, backward", backward=True)
    yield case(f"{name}, channels-last", 1, 1000, 7, torch.channels_last)
    yield from in_mixed_precision(forward)
