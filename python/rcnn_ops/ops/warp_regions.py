"""Cuts boxes out of an image as inputs for a CNN (Girshick et al. 2014, appendix A)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops.ops import _roi
from rcnn_ops.ops.boxes import at_least_float32
from rcnn_ops.ops.roi_align import roi_align_op

WARPS = ("anisotropic", "isotropic_fill", "isotropic_context")


def warp_regions(
    image: Tensor,
    boxes: Tensor,
    size: int = 227,
    context: float = 16,
    mode: str = "anisotropic",
    fill: float | Sequence[float] | Tensor | None = None,
) -> Tensor:
    """Cuts boxes out of an image and resamples each, with antialiasing, to a CNN's input.

    Args:
        image: `[C, H, W]`.
        boxes: `[K, 4]`.
        size: the side of each result, in pixels.
        context: the margin around the box, in pixels of the result.
        mode: "anisotropic" stretches the box to a square. The other two keep its shape, and show
            `fill` ("isotropic_fill") or more of the image ("isotropic_context") beside it.
        fill: the colour outside the image; by default the image's mean.

    Returns:
        `[K, C, size, size]`, channels-last, and float32 for an integer image.

    Example:
        >>> warp_regions(torch.rand(3, 100, 100), torch.tensor([[10.0, 20, 50, 90]])).shape
        torch.Size([1, 3, 227, 227])
    """
    if image.dim() != 3:
        raise RuntimeError(f"image has shape {list(image.shape)}, expected [C, H, W]")
    if boxes.dim() != 2 or boxes.shape[1] != 4:
        raise RuntimeError(f"boxes has shape {list(boxes.shape)}, expected [K, 4]")
    if mode not in WARPS:
        raise ValueError(f"mode is {mode!r}, expected one of {WARPS}")
    if not 0 <= 2 * context < size:
        raise ValueError(f"context is {context}, expected from 0 to under half of size, {size}")
    image, boxes = image if image.is_floating_point() else image.float(), at_least_float32(boxes)
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    squared = sides if mode == "anisotropic" else sides.amax(1, keepdim=True)
    reach = squared * (size / (size - 2 * context) / 2)
    rois = _roi.as_rois([torch.cat([centres - reach, centres + reach], 1)])

    # RoIAlign sees zeros outside the image, so the fill is taken off before and put back after.
    colour = image.mean((1, 2)) if fill is None else torch.as_tensor(fill).to(image)
    if colour.numel() not in (1, len(image)):
        raise ValueError(f"fill has {colour.numel()} values, expected 1 or {len(image)}")
    colour = colour.reshape(-1, 1, 1)
    crops = roi_align_op((image - colour)[None], rois, 1.0, size, size, 0, True, True)
    if mode == "isotropic_fill":
        distances = (torch.arange(size, device=boxes.device) + 0.5 - size / 2).abs()
        shown = distances <= (sides / squared * (size / 2 - context) + context)[..., None]
        crops = crops * (shown[:, None, 1, :, None] & shown[:, None, 0, None, :])
    is_black = isinstance(fill, (int, float)) and fill == 0  # spares a pass over the crops
    return crops if is_black else crops + colour
