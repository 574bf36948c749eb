"""Boxes as a detector makes them: crowded around a few objects, on an 800 x 1344 image."""

import torch
from torch import Tensor

import rcnn_ops

SIZE = HEIGHT, WIDTH = 800, 1344
STRIDES = [4, 8, 16, 32, 64]
GRIDS = [(-(-HEIGHT // stride), -(-WIDTH // stride)) for stride in STRIDES]


def cell_anchors() -> list[Tensor]:
    return [rcnn_ops.make_cell_anchors([8 * stride]) for stride in STRIDES]


def _corners(centres: Tensor, sizes: Tensor) -> Tensor:
    limit = torch.tensor([WIDTH, HEIGHT])
    low = (centres - sizes / 2).clamp(min=0).minimum(limit - 2)
    return torch.cat([low, (centres + sizes / 2).minimum(limit).maximum(low + 2)], 1)


def objects(count: int) -> Tensor:
    """Sides from about 30 to 500 px, evenly spread in scale."""
    sizes = 30 * 16 ** torch.rand(count, 1) * (0.3 * torch.randn(count, 2)).exp()
    return _corners(torch.rand(count, 2) * torch.tensor([WIDTH, HEIGHT]), sizes)


def clustered(count: int, object_count: int = 20) -> Tensor:
    """Jittered copies of the objects."""
    own = objects(object_count)[torch.randint(object_count, (count,))]
    sizes = own[:, 2:] - own[:, :2]
    centres = own[:, :2] + sizes * (0.5 + 0.15 * torch.randn(count, 2))
    return _corners(centres, sizes * (0.2 * torch.randn(count, 2)).exp())


def scattered(count: int, extent: float = 10_000) -> Tensor:
    """Small boxes all over a large image, as from an aerial photo."""
    corners = torch.rand(count, 2) * extent
    return torch.cat([corners, corners + 10 + 40 * torch.rand(count, 2)], 1)


def mixed_sizes(count: int) -> Tensor:
    """Sides from 4 to over 4,000 px."""
    corners = torch.rand(count, 2) * 4000
    return torch.cat(
        [corners, corners + 4 * 1000 ** torch.rand(count, 1) * (1 + torch.rand(count, 2))], 1
    )


def distinct_scores(count: int) -> Tensor:
    """Without ties, which torchvision ranks in no fixed order."""
    return (torch.randperm(count) + 1) / (count + 1)


def rois(count: int) -> Tensor:
    return torch.nn.functional.pad(clustered(count), (1, 0))
