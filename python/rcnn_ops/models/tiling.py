"""Detecting in every view of a large image."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.preparation import Target, rows_of
from rcnn_ops.ops.nms import batched_nms
from rcnn_ops.tiles import Views

Detect = Callable[[Sequence[Tensor], Sequence[Tensor] | None], list[Target]]


def views_of(image: Tensor, config: DetectorConfig) -> Views:
    return Views(image.shape[-2], image.shape[-1], config.tile_size)


def detect_in_views(
    detect: Detect,
    config: DetectorConfig,
    images: Sequence[Tensor],
    proposals: Sequence[Tensor] | None,
) -> list[Target]:
    """Calls `detect` on one view at a time, so that memory does not grow with the image."""
    if not config.tile_size:
        return detect(images, proposals)
    merged = []
    for index, image in enumerate(images):
        views, parts = views_of(image, config), []
        by_view = None if proposals is None else views.boxes_by_view(proposals[index])
        for view in range(len(views)):
            own = None if by_view is None else [by_view[view]]
            (found,) = detect([views.crop(view, image)], own)
            if len(views) > 1:
                found["boxes"] = found["boxes"] + views.origin(view, found["boxes"])
                found = rows_of(found, views.may_report(view, found["boxes"]))
            parts.append(found)
        found = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
        merged.append(merge(found, config))
    return merged


def merge(found: Target, config: DetectorConfig) -> Target:
    """Of the detections of all views together."""
    groups = torch.zeros_like(found["labels"]) if config.disjoint_objects else found["labels"]
    limits = config.nms_threshold, config.max_detections
    return rows_of(found, batched_nms(found["boxes"], found["scores"], groups, *limits))
