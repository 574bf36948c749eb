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
_AMPLE_SIDE = 64  # px: larger objects gain less from more pixels than from more steps
_USUAL_IMAGE, _LARGEST_IMAGE = 320, 800
_LONGER_SIDE = 1.7
_SPARE_DETECTIONS = 2  # times the most crowded image: for fuller ones, and for wrong detections


def _small_side(dataset: Dataset, scales: NDArray[Any]) -> float:
    """The side that 19 objects in 20 reach, when each image is resized by its scale."""
    sides = [
        np.sqrt((image.boxes[:, 2:] - image.boxes[:, :2]).prod(1)) * scale
        for image, scale in zip(dataset.images, scales, strict=True)
    ]
    return float(np.quantile(np.concatenate(sides), 0.05))


def _seen_shapes(dataset: Dataset, tile_size: int) -> NDArray[np.int64]:
    """The `(width, height)` of each image, or of its tiles."""
    shapes = np.array([(image.width, image.height) for image in dataset.images])
    return shapes.clip(max=tile_size) if tile_size else shapes


def _sizes_for(
    dataset: Dataset, tile_size: int | None, smallest: int = _USUAL_IMAGE
) -> dict[str, int]:
    """The least size at which objects are large enough, with tiles if the largest is too small."""

    def side_per_pixel_of_size(tile_size: int) -> float:
        seen = _seen_shapes(dataset, tile_size)
        return _small_side(dataset, 1 / np.maximum(seen.min(1), seen.max(1) / _LONGER_SIDE))

    if tile_size is None:
        tile_size = 0
        if _LARGEST_IMAGE * side_per_pixel_of_size(0) < _LEAST_SIDE:
            # A tile is never enlarged, since that adds no detail.
            shrinking = max(_small_side(dataset, np.ones(len(dataset.images))) / _GOOD_SIDE, 1)
            side = round(_LARGEST_IMAGE * shrinking)
            helps = side_per_pixel_of_size(side) > 1.2 * side_per_pixel_of_size(0)
            tile_size = side if helps else 0
    good, ample = (
        round(side / side_per_pixel_of_size(tile_size) / 32) * 32
        for side in (_GOOD_SIDE, _AMPLE_SIDE)
    )
    size = max(good, min(ample, _USUAL_IMAGE), smallest)
    return {"min_size": min(size, _LARGEST_IMAGE), "tile_size": tile_size}


def _usual_small_side(dataset: Dataset, config: DetectorConfig) -> float:
    shapes = _seen_shapes(dataset, config.tile_size).tolist()
    return _small_side(
        dataset, np.array([config.scale_for(height, width) for width, height in shapes])
    )


def _completed(
    config: DetectorConfig, sizes: dict[str, Any], dataset: Dataset, settings: dict[str, Any]
) -> DetectorConfig:
    """With limits that suit the most crowded image. `settings` are the user's, and win."""
    if "min_size" in sizes or "min_size" in settings:
        sizes = sizes | {"max_size": round(_LONGER_SIDE * (sizes | settings)["min_size"])}
    most = max(len(image.boxes) for image in dataset.images)
    limit = settings.get("max_detections", max(_SPARE_DETECTIONS * most, config.max_detections))
    return dataclasses.replace(config, **sizes | config.limits_for(limit) | settings)


def _base(dataset: Dataset, settings: dict[str, Any]) -> DetectorConfig:
    if not any(len(image.boxes) for image in dataset.images):
        raise InputError("the images to train on have no boxes")
    return DetectorConfig(dataset.class_names, dataset.category_ids, **settings)


def config_for(
    dataset: Dataset, kind: type[Detector], pretrained: Pretrained, settings: dict[str, Any]
) -> DetectorConfig:
    own = kind.with_defaults(kind.training_defaults | settings, pretrained)
    own.pop("max_detections", None)
    config = _base(dataset, own)
    sizes = {}
    if "min_size" not in settings:
        sizes = _sizes_for(dataset, settings.get("tile_size"), kind.smallest_image)
    return _completed(config, sizes, dataset, settings)


def config_after(
    inherited: dict[str, Any], dataset: Dataset, settings: dict[str, Any]
) -> DetectorConfig:
    """For fine-tuning. Images keep that model's size, unless objects would be too small."""
    config, sizes = _base(dataset, inherited), {}
    if "min_size" not in settings and _usual_small_side(dataset, config) < _LEAST_SIDE:
        sizes = _sizes_for(dataset, settings.get("tile_size")) | {"enlarge": True}
    return _completed(config, sizes, dataset, settings)


def summary(config: DetectorConfig) -> str:
    cut = f"cut into tiles of {config.tile_size} px and " if config.tile_size else ""
    limit = f"{config.max_detections:,} detections"
    resized = "resized to" if config.enlarge else "reduced to at most"
    return f"Images are {cut}{resized} {config.min_size} px, with up to {limit} each"
