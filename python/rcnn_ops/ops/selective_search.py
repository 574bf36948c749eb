"""Selective search (Uijlings et al. 2013)."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from rcnn_ops import _native


def selective_search(
    image: ArrayLike, mode: str = "fast", max_boxes: int = 2000
) -> NDArray[np.float32]:
    """Boxes `[K, 4]` that may hold objects, the most promising first, and the same on every run.

    It uses as many threads as torch does, and releases the GIL.

    Args:
        image: uint8, RGB `[H, W, 3]` or grey `[H, W]`. One of over 2^18 pixels (2^20 in quality
            mode) is searched at that resolution.
        mode: "fast", or "quality" for more colour spaces, scales and similarity measures.
        max_boxes: the most to return.

    Example:
        >>> image = torch.zeros(60, 80, 3, dtype=torch.uint8)
        >>> image[20:40, 30:60] = 255
        >>> boxes = torch.from_numpy(selective_search(image.numpy()))
        >>> bool(rcnn_ops.box_iou(boxes, torch.tensor([[30.0, 20, 60, 40]])).max() > 0.8)
        True
    """
    pixels = np.asarray(image)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if (
        pixels.dtype != np.uint8
        or pixels.ndim != 3
        or pixels.shape[2] not in (1, 3)
        or not pixels.size
    ):
        raise ValueError(
            f"image has shape {list(np.shape(image))} and dtype {pixels.dtype}, "
            "expected uint8 of shape [H, W, 3] or [H, W]"
        )
    if mode not in ("fast", "quality"):
        raise ValueError(f"mode is {mode!r}, expected 'fast' or 'quality'")
    if max_boxes < 0:
        raise ValueError(f"max_boxes is {max_boxes}, expected at least 0")
    rgb = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    boxes = _native.host().selective_search(rgb, mode == "quality", torch.get_num_threads())
    return np.array(boxes[:max_boxes])
