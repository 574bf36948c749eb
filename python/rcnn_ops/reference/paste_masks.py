from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops.reference._precision import widen


def _weights(low: Tensor, high: Tensor, cells: int, pixels: int, aligned: bool) -> Tensor:
    """`[pixels, cells]`: each cell's share in each pixel, along one axis."""
    centres = torch.arange(pixels, dtype=torch.float64) + 0.5
    inside = torch.ones(pixels, dtype=torch.bool)
    border = 0 if aligned else 1
    if not aligned:
        middle, reach = (high + low) / 2, (high - low) / 2 * ((cells + 2) / cells)
        low, high = (middle - reach).trunc(), (middle + reach).trunc() + 1
        inside = (centres > low) & (centres < high)
    if not (high > low and (high - low).isfinite()):
        return torch.zeros(pixels, cells, dtype=torch.float64)
    positions = (centres - low) / (high.double() - low) * (cells + 2 * border) - border
    distances = positions[:, None] - (torch.arange(cells) + 0.5)
    return (1 - distances.abs()).clamp(min=0) * inside[:, None]


def paste_masks(
    masks: Tensor,
    boxes: Tensor,
    image_size: Sequence[int],
    threshold: float | None = None,
    aligned: bool = False,
) -> Tensor:
    """In float32 or float64, whatever the masks are."""
    (masks,), (height, width) = widen(masks), image_size
    images = masks.new_empty(len(masks), height, width)
    for image, mask, (x1, y1, x2, y2) in zip(images, masks, boxes.to(masks.dtype), strict=True):
        rows = _weights(y1, y2, mask.shape[0], height, aligned)
        columns = _weights(x1, x2, mask.shape[1], width, aligned)
        image.copy_(rows @ mask.double() @ columns.T)
    if threshold is None:
        return images
    return images >= threshold if aligned else images > threshold
