"""What the RoI ops share: their argument formats and their output's layout."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops.ops.boxes import at_least_float32


def as_rois(boxes: Tensor | list[Tensor], columns: int = 4) -> Tensor:
    """Rows of batch index and box, from those or from one `[L, columns]` tensor per image."""
    if isinstance(boxes, Tensor):
        return boxes
    if len(boxes) == 0:
        raise RuntimeError(f"boxes is an empty list, expected one [L, {columns}] tensor per image")
    rows: list[Tensor] = []
    for image, image_boxes in enumerate(boxes):
        if image_boxes.dim() != 2 or image_boxes.size(1) != columns:
            shape = list(image_boxes.shape)
            raise RuntimeError(f"boxes[{image}] has shape {shape}, expected [L, {columns}]")
        # In half precision a large batch index would round to another image's.
        rows.append(torch.constant_pad_nd(at_least_float32(image_boxes), [1, 0], image))
    return rows[0] if len(rows) == 1 else torch.cat(rows)


def as_pair(size: int | Sequence[int]) -> tuple[int, int]:
    if isinstance(size, int) or not isinstance(size, Sequence):  # the first test is much quicker
        return size, size
    if len(size) != 2:
        raise ValueError(f"output_size is {size}, expected an int or (height, width)")
    return size[0], size[1]


def is_channels_last(features: Tensor) -> bool:
    """Whether channels are adjacent in memory, as they also are in a crop of such a tensor."""
    if features.dim() != 4 or features.is_contiguous():
        return False
    return features.size(1) > 1 and features.stride(1) == 1


def new_maps(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    """For fake kernels."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def map_sizes(maps: Sequence[Tensor]) -> list[int]:
    """The batch size, then each map's height and width: all that a backward op needs of them."""
    sizes = [maps[0].shape[0]]
    for level in maps:
        _, _, height, width = level.shape
        sizes += height, width
    return sizes


def new_map_gradients(grad: Tensor, sizes: list[int], channels_last: bool) -> list[Tensor]:
    """For fake kernels: the inverse of `map_sizes`."""
    return [
        new_maps(grad, (sizes[0], grad.shape[1], *sizes[i : i + 2]), channels_last)
        for i in range(1, len(sizes), 2)
    ]
