"""Detects in one image, in whatever form a program has it."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from rcnn_ops.data.images import pixels_of, read_image
from rcnn_ops.errors import InputError
from rcnn_ops.models import Detector
from rcnn_ops.models.preparation import rows_of

logger = logging.getLogger(__name__)

AnyImage = str | Path | Image.Image | NDArray[Any] | Tensor


def _from_numbers(image: NDArray[Any] | Tensor) -> Tensor:
    shape, is_tensor = list(image.shape), isinstance(image, Tensor)
    pixels = image if isinstance(image, Tensor) else torch.from_numpy(image.copy())
    pixels = pixels[None] if pixels.dim() == 2 else pixels
    if pixels.dim() == 3 and len(shape) == 3:
        can_be_first, can_be_last = shape[0] in (1, 3, 4), shape[2] in (1, 3, 4)
        if can_be_last and not (can_be_first and is_tensor):
            pixels = pixels.permute(2, 0, 1)
    if pixels.dim() != 3 or len(pixels) not in (1, 3, 4) or pixels.numel() == 0:
        raise InputError(f"image has shape {shape}, expected [H, W, 3], [3, H, W] or [H, W]")
    if pixels.is_floating_point():
        if not 0 <= float(pixels.min()) <= float(pixels.max()) <= 1.001:
            raise InputError(
                "image has floats outside 0 to 1; pass them in that range, or as uint8"
            )
    elif pixels.dtype != torch.uint8:
        raise InputError(f"image has dtype {image.dtype}, expected uint8, or floats from 0 to 1")
    if len(pixels) != 4:
        return pixels.expand(3, -1, -1)
    rgba = (pixels * 255).round().byte() if pixels.is_floating_point() else pixels
    return pixels_of(Image.fromarray(rgba.permute(1, 2, 0).cpu().numpy()))


def _as_pixels(image: AnyImage) -> Tensor:
    if isinstance(image, (str, os.PathLike)):
        return read_image(image)
    if isinstance(image, Image.Image):
        return pixels_of(ImageOps.exif_transpose(image))
    if isinstance(image, (np.ndarray, Tensor)):
        return _from_numbers(image)
    raise InputError(
        f"image is a {type(image).__name__}, expected a path, a PIL image, an array or a tensor"
    )


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold is {threshold}, expected from 0 to 1")


def is_at_limit(model: Detector, found: dict[str, Tensor], threshold: float) -> bool:
    """Whether the limit on detections may have cut off some that reach the threshold."""
    return int((found["scores"] >= threshold).sum()) >= model.config.max_detections


@torch.no_grad()
def all_detections(
    model: Detector, pixels: Tensor, proposals: Tensor | None = None
) -> dict[str, Tensor]:
    """On the CPU. A model that was training still is afterwards."""
    was_training = model.training
    try:
        (found,) = model.eval()([pixels], proposals=None if proposals is None else [proposals])
    finally:
        model.train(was_training)
    return {key: value.cpu() for key, value in found.items()}


@torch.no_grad()
def predict(model: Detector, image: AnyImage, threshold: float = 0.5) -> dict[str, Any]:
    """The objects in one image, best first. It writes nothing.

    Args:
        model: as from `load` or `train`.
        image: a path or a PIL image, which is turned as its EXIF says; or an array `[H, W, 3]` or
            a tensor `[3, H, W]`, of uint8 or of floats from 0 to 1. Colours are RGB, not OpenCV's
            BGR. Grey and RGBA work too.
        threshold: the least score.

    Returns:
        `boxes` `[N, 4]` as corners in pixels, `scores` `[N]` and `labels` `[N]`, on the CPU and
        without gradients; and `names`, the class of each.

    Example:
        >>> sorted(engine.predict(engine.load("RUN"), "DATA/1.png"))
        ['boxes', 'labels', 'names', 'scores']
    """
    check_threshold(threshold)
    found = all_detections(model, _as_pixels(image))
    if is_at_limit(model, found, threshold):
        logger.warning("The image may hold more objects; see `max_detections` in `engine.load`")
    kept = rows_of(found, found["scores"] >= threshold)
    return kept | {"names": [model.config.class_names[i - 1] for i in kept["labels"].tolist()]}
