from collections.abc import Iterator
from functools import partial

import torch
import torchvision
from torch import Tensor, nn

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case

NAMES = ["0", "1", "2", "3"]


def _inputs() -> tuple[list[Tensor], Tensor]:
    return [torch.randn(1, 256, *grid) for grid in inputs.GRIDS[:4]], inputs.clustered(1000, 100)


def _pool(module: nn.Module, features: list[Tensor], boxes: Tensor) -> Tensor:
    return module(dict(zip(NAMES, features, strict=True)), [boxes], [(inputs.HEIGHT, inputs.WIDTH)])


def cases() -> Iterator[Case]:
    ours = partial(_pool, rcnn_ops.MultiScaleRoIAlign(NAMES, 7, 2))
    peer = partial(_pool, torchvision.ops.MultiScaleRoIAlign(NAMES, 7, 2))
    name = "Pyramid RoIAlign, 1,000 RoIs x 256 channels"
    yield Case(name, _inputs, ours, peer, 10, 3)
    yield Case(f"{name}, backward", _inputs, ours, peer, 15, 2, backward=True)
