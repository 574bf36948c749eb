from collections.abc import Iterator
from functools import partial

import torch
import torchvision
from torch import Tensor

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case


def _inputs() -> tuple[Tensor, Tensor]:
    return torch.rand(3, *inputs.SIZE), inputs.clustered(128)


def _peer(image: Tensor, boxes: Tensor) -> Tensor:
    """With no margin, a warp is RoIAlign with a sample for each pixel."""
    return torchvision.ops.roi_align(image[None], [boxes], 64, aligned=True)


def cases() -> Iterator[Case]:
    ours = partial(rcnn_ops.warp_regions, size=64, context=0, fill=0.0)
    yield Case("Warping 128 regions to 64 x 64", _inputs, ours, _peer)
