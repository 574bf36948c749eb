"""Rotated boxes as "cxcywhr", in the scenes of inputs.py."""

import torch
from torch import Tensor

import rcnn_ops
from benchmarks import inputs


def turned(boxes: Tensor) -> Tensor:
    """Upright boxes, each turned about its centre by any angle."""
    degrees = 180 * torch.rand(len(boxes), 1) - 90
    return torch.cat([rcnn_ops.box_convert(boxes, "xyxy", "cxcywh"), degrees], 1)


def objects(count: int) -> Tensor:
    return turned(inputs.objects(count))


def clustered(count: int, object_count: int = 20) -> Tensor:
    """Copies of the objects, jittered as upright ones are, and by about 10 degrees."""
    own = objects(object_count)[torch.randint(object_count, (count,))]
    sizes, noise = own[:, 2:4], torch.randn(count, 5)
    centres = own[:, :2] + 0.15 * sizes * noise[:, :2]
    return torch.cat(
        [centres, sizes * (0.2 * noise[:, 2:4]).exp(), own[:, 4:] + 10 * noise[:, 4:]], 1
    )


def scattered(count: int) -> Tensor:
    return turned(inputs.scattered(count))
