"""Training on one view of a large image, and detecting in all of them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.ops.boxes import box_area
from rcnn_ops.ops.nms import batched_nms
from rcnn_ops.tiles import Views

Target = dict[str, Tensor]
Detect = Callable[[Sequence[Tensor], Sequence[Tensor] | None], list[Target]]

_SHARE_AT_RANDOM = 0.2  # of views, which teach the background; the rest hold an object
_LEAST_VISIBLE = 0.3  # an object of which a tile shows less is neither object nor background


def views_of(image: Tensor, config: DetectorConfig) -> Views:
    return Views(image.shape[-2], image.shape[-1], config.tile_size)


def choose_view(views: Views, boxes: Tensor) -> int:
    if len(views) == 1:
        return 0
    if len(boxes) and torch.rand(()) >= _SHARE_AT_RANDOM:
        return int(views.owners(boxes)[torch.randint(len(boxes), ())])
    return int(torch.randint(len(views), ()))


def target_in_view(views: Views, view: int, target: Target) -> Target:
    if len(views) == 1:
        return target
    boxes = target["boxes"]
    window = boxes.new_tensor(views.windows[view])
    clipped = boxes.clamp(window[:2].repeat(2), window[2:].repeat(2))
    visible = box_area(clipped) / box_area(boxes)
    kept = views.may_report(0, boxes) if view == 0 else visible > 0
    return {
        "boxes": (clipped - views.origin(view, boxes))[kept],
        "labels": target["labels"][kept],
        "iscrowd": (target["iscrowd"] | (visible < _LEAST_VISIBLE))[kept],
    }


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
        for view in range(len(views)):
            own = None if proposals is None else [views.own_boxes(view, proposals[index])]
            (found,) = detect([views.crop(view, image)], own)
            if len(views) > 1:
                found["boxes"] = found["boxes"] + views.origin(view, found["boxes"])
                found = _rows(found, views.may_report(view, found["boxes"]))
            parts.append(found)
        found = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
        kept = batched_nms(found["boxes"], found["scores"], found["labels"], config.nms_threshold)
        merged.append(_rows(found, kept[: config.max_detections]))
    return merged


def _rows(found: Target, chosen: Tensor) -> Target:
    return {key: value[chosen] for key, value in found.items()}
