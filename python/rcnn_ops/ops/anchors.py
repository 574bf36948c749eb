"""Anchor boxes, in plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops.ops.boxes import at_least_float32

Stride = int | tuple[int, int]


def stride_pair(stride: Stride) -> tuple[int, int]:
    return (stride[0], stride[1]) if isinstance(stride, (tuple, list)) else (stride, stride)


def make_cell_anchors(
    sizes: Sequence[float], aspect_ratios: Sequence[float] = (0.5, 1.0, 2.0)
) -> Tensor:
    """The anchors of one cell, around the origin.

    As in torchvision, sizes vary fastest and corners are rounded to whole pixels.

    Args:
        sizes: each is the root of an anchor's area, in pixels.
        aspect_ratios: each is height over width.

    Returns:
        float32 `[len(aspect_ratios) * len(sizes), 4]`.

    Example:
        >>> make_cell_anchors([32], aspect_ratios=[1, 4]).tolist()
        [[-16.0, -16.0, 16.0, 16.0], [-8.0, -32.0, 8.0, 32.0]]
    """
    for name, values in (("sizes", sizes), ("aspect_ratios", aspect_ratios)):
        if not values or not all(value > 0 for value in values):
            raise ValueError(f"{name} is {values}, expected one or more positive numbers")
    stretch = torch.tensor(aspect_ratios, dtype=torch.float32).sqrt()[:, None]
    sides = torch.tensor(sizes, dtype=torch.float32)
    halves = torch.stack([1 / stretch * sides, stretch * sides], -1).flatten(0, 1) / 2
    return torch.cat([-halves, halves], 1).round()


def generate_anchors(
    cell_anchors: Sequence[Tensor], grid_sizes: Sequence[Sequence[int]], strides: Sequence[Stride]
) -> Tensor:
    """All anchors of an image. Each argument has one entry per level.

    Args:
        cell_anchors: `[A, 4]`, as from `make_cell_anchors`.
        grid_sizes: `(height, width)` in cells.
        strides: the pixels between cells, as one number or `(vertical, horizontal)`.

    Returns:
        `[N, 4]`, ordered by level, row, column and cell anchor.

    Example:
        >>> generate_anchors([make_cell_anchors([8], [1])], [(1, 2)], [16]).tolist()
        [[-4.0, -4.0, 4.0, 4.0], [12.0, -4.0, 20.0, 4.0]]
    """
    if not len(cell_anchors) == len(grid_sizes) == len(strides) > 0:
        raise ValueError(
            f"cell_anchors, grid_sizes and strides have {len(cell_anchors)}, {len(grid_sizes)} and "
            f"{len(strides)} entries, expected one each per level"
        )
    steps = torch.arange(
        max(side for grid in grid_sizes for side in grid),
        dtype=torch.float32,
        device=cell_anchors[0].device,
    ).view(-1, 1, 1)
    is_y = torch.arange(4, dtype=steps.dtype, device=steps.device) % 2
    is_x, levels = 1 - is_y, []
    for cell, (height, width), stride in zip(cell_anchors, grid_sizes, strides, strict=True):
        if cell.dim() != 2 or cell.shape[1] != 4:
            raise RuntimeError(f"cell_anchors has shape {list(cell.shape)}, expected [A, 4]")
        down, across = stride_pair(stride)
        row = torch.addcmul(at_least_float32(cell), steps[:width], is_x, value=across)
        # Whole rows are shifted at once: torch is slow to broadcast over a last dimension of 4.
        shift = is_y.expand_as(row).flatten()
        levels.append(torch.addcmul(row.flatten(), steps[:height], shift, value=down).view(-1, 4))
    return torch.cat(levels)
