import math

import torch
from torch import Tensor

from rcnn_ops.reference._roi import pool_each


def _weights(start: Tensor, extent: Tensor, bins: int, ratio: int, size: int) -> Tensor:
    """`[bins, size]`: the mean, over a bin's samples, of each pixel's bilinear weight."""
    step = extent / bins
    samples = ratio if ratio > 0 else max(math.ceil(step), 0)
    origins = start + torch.arange(bins, dtype=start.dtype) * step
    positions = origins[:, None] + (torch.arange(samples, dtype=start.dtype) + 0.5) * step / samples
    on_map = (positions >= -1) & (positions <= size)
    distances = positions.clamp(0, size - 1)[..., None] - torch.arange(size)
    return ((1 - distances.abs()).relu() * on_map[..., None]).sum(1) / max(samples, 1)


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    def pool(features: Tensor, box: Tensor) -> Tensor:
        box = box * spatial_scale - (0.5 if aligned else 0)
        extent = box[2:] - box[:2] if aligned else (box[2:] - box[:2]).clamp(min=1)
        rows = _weights(box[1], extent[1], output_size[0], sampling_ratio, features.shape[1])
        columns = _weights(box[0], extent[0], output_size[1], sampling_ratio, features.shape[2])
        return rows @ features @ columns.T

    return pool_each(input, rois, output_size, pool)
