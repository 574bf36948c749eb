import math

import torch
from torch import Tensor

from rcnn_ops.reference._roi import pool_each


def _offsets(length: Tensor, bins: int, ratio: int, aligned: bool) -> Tensor:
    """`[bins, samples]`: how far each sample is from the box's centre, along one of its sides."""
    step = (length if aligned else length.clamp(min=1)) / bins
    samples = ratio if ratio > 0 else max(math.ceil(step), 0)
    origins = -length / 2 + torch.arange(bins, dtype=length.dtype) * step
    return origins[:, None] + (torch.arange(samples, dtype=length.dtype) + 0.5) * step / samples


def _bilinear(features: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """`[C, *y.shape]`: the features at those points, and 0 at those over a pixel off the map."""
    _, height, width = features.shape
    on_map = (y >= -1) & (y <= height) & (x >= -1) & (x <= width)
    y, x = y.clamp(0, height - 1), x.clamp(0, width - 1)
    values = features.new_zeros(())
    for row in (y.floor(), y.floor() + 1):
        for column in (x.floor(), x.floor() + 1):
            weights = (1 - (y - row).abs()) * (1 - (x - column).abs()) * on_map
            rows, columns = row.long().clamp(max=height - 1), column.long().clamp(max=width - 1)
            values = values + weights * features[:, rows, columns]
    return values


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Tensor:
    def pool(features: Tensor, box: Tensor) -> Tensor:
        centre_x, centre_y = box[:2] * spatial_scale - (0.5 if aligned else 0)
        width, height = box[2:4] * spatial_scale
        angle = math.radians(math.fmod(box[4], 360))
        # Rounding makes them exact at right angles.
        sine, cosine = round(math.sin(angle), 15), round(math.cos(angle), 15)
        down = _offsets(height, output_size[0], sampling_ratio, aligned)[:, None, :, None]
        across = _offsets(width, output_size[1], sampling_ratio, aligned)[None, :, None, :]
        y = centre_y + down * cosine - across * sine
        x = centre_x + down * sine + across * cosine
        samples = _bilinear(features, y, x).flatten(-2)
        return samples.sum(-1) / max(samples.shape[-1], 1)

    return pool_each(input, rois, output_size, pool)
