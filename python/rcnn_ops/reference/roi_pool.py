import math

import torch
from torch import Tensor

from rcnn_ops.reference._roi import pool_each


def _windows(low: Tensor, high: Tensor, bins: int) -> list[slice]:
    # C's round() takes halves away from zero, unlike Python's.
    first, last = (int(math.copysign(math.floor(abs(float(x)) + 0.5), x)) for x in (low, high))
    step = low.new_tensor(max(last - first + 1, 1)) / bins
    return [
        slice(max(first + math.floor(i * step), 0), max(first + math.ceil((i + 1) * step), 0))
        for i in range(bins)
    ]


def _maximum(window: Tensor) -> Tensor:
    if window.shape[1] == 0:
        return window.new_zeros(len(window))
    lowest = torch.finfo(window.dtype).min
    window = torch.where(window > lowest, window, lowest)  # NaN never wins
    return window.gather(1, window.argmax(1, keepdim=True))[:, 0]


def roi_pool(
    input: Tensor, rois: Tensor, output_size: tuple[int, int], spatial_scale: float = 1.0
) -> Tensor:
    def pool(features: Tensor, box: Tensor) -> Tensor:
        x1, y1, x2, y2 = box * spatial_scale
        bins = [
            _maximum(features[:, rows, columns].flatten(1))
            for rows in _windows(y1, y2, output_size[0])
            for columns in _windows(x1, x2, output_size[1])
        ]
        return torch.stack(bins, 1).unflatten(1, output_size)

    return pool_each(input, rois, output_size, pool)
