"""The settings that follow the data: how large images are seen, and how many objects are found."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rcnn_ops.data import Dataset
from rcnn_ops.errors import InputError
from rcnn_ops.models import Detector, DetectorConfig
from rcnn_ops.models.backbone import Pretrained

_GOOD_SIDE = 16  # px: objects this large are learnt well; more costs time with its square
_LEAST_SIDE = 10  # px: below this few anchors overlap an object, and tiles are worth their time
_SMALLEST_IMAGE, _LARGEST_IMAGE = 320, 800
_LONGER_SIDE = 1.7
_SPARE_DETECTIONS = 2  # times the most crowded image: for fuller ones, and for wrong detections


def _small_side(dataset: Dataset, scales: NDArray[Any]) -> float:
    """The side that 19 objects in 20 reach, when each image is resized by its scale."""
    sides = [
        np.sqrt((image.boxes[:, 2:] - image.boxes[:, :2]).prod(1)) * scale
        for image, scale in zip(dataset.images, scales, strict=True)
    ]
    return float(np.quantile(np.concatenate(sides), 0.05))


def _sizes_for(dataset: Dataset, tile_size: int | None) -> dict[str, int]:
    """The least size at which objects are large enough, with tiles if the largest is too small."""
    shapes = np.array([(image.width, image.height) for image in dataset.images])

    def side_per_pixel_of_size(tile_size: int) -> float:
        seen = shapes.clip(max=tile_size) if tile_size else shapes
        return _small_side(dataset, 1 / np.maximum(seen.min(1), seen.max(1) / _LONGER_SIDE))

    if tile_size is None:
        tile_size = 0
        if _LARGEST_IMAGE * side_per_pixel_of_size(0) < _LEAST_SIDE:
            # A tile is never enlarged, since that adds no detail.
            shrinking = max(_small_side(dataset, np.ones(len(shapes))) / _GOOD_SIDE, 1)
            side = round(_LARGEST_IMAGE * shrinking)
            helps = side_per_pixel_of_size(side) > 1.2 * side_per_pixel_of_size(0)
            tile_size = side if helps else 0
    size = round(_GOOD_SIDE / side_per_pixel_of_size(tile_size) / 32) * 32
    return {"min_size": min(max(size, _SMALLEST_IMAGE), _LARGEST_IMAGE), "tile_size": tile_size}


def config_for(
    dataset: Dataset, kind: type[Detector], pretrained: Pretrained, settings: dict[str, Any]
) -> DetectorConfig:
    """`settings` are the user's, and win."""
    if not any(len(image.boxes) for image in dataset.images):
        raise InputError("the images to train on have no boxes")
    own = kind.with_defaults(settings, pretrained)
    limit = own.pop("max_detections", None)
    config = DetectorConfig(dataset.class_names, dataset.category_ids, **own)
    chosen: dict[str, Any] = (
        {} if "min_size" in settings else _sizes_for(dataset, settings.get("tile_size"))
    )
    chosen["max_size"] = round(_LONGER_SIDE * chosen.get("min_size", config.min_size))
    if limit is None:
        most = max(len(image.boxes) for image in dataset.images)
        limit = max(_SPARE_DETECTIONS * most, config.max_detections)
    return dataclasses.replace(config, **chosen | config.limits_for(limit) | settings)


def summary(config: DetectorConfig) -> str:
    cut = f"cut into tiles of {config.tile_size} px and " if config.tile_size else ""
    limit = f"{config.max_detections:,} detections"
    return f"Images are {cut}resized to {config.min_size} px, with up to {limit} each"
