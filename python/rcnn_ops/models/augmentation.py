"""What training shows of an image: one of its views, cropped and resized at random."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.transforms import v2

from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.preparation import Target, rows_of
from rcnn_ops.ops.boxes import box_area
from rcnn_ops.tiles import Views, Window

_SHARE_AT_RANDOM = 0.2  # of views, which teach the background; the rest hold an object
_LEAST_VISIBLE = 0.3  # an object of which a crop shows less is neither object nor background


class Shown(NamedTuple):
    image: Tensor
    target: Target
    proposals: Tensor | None
    scale: float
    """By which the image is to be resized."""


def _choose_view(views: Views, boxes: Tensor) -> int:
    if len(views) == 1:
        return 0
    if len(boxes) and torch.rand(()) >= _SHARE_AT_RANDOM:
        return int(views.owners(boxes)[torch.randint(len(boxes), ())])
    return int(torch.randint(len(views), ()))


def _clipped(boxes: Tensor, window: Window) -> Tensor:
    """To the window, and in its coordinates."""
    low, high = boxes.new_tensor(window[:2] * 2), boxes.new_tensor(window[2:] * 2)
    return boxes.clamp(low, high) - low


def target_in(window: Window, target: Target) -> Target:
    clipped = _clipped(target["boxes"], window)
    visible = box_area(clipped) / box_area(target["boxes"])
    kept = visible > 0
    return {
        "boxes": clipped[kept],
        "labels": target["labels"][kept],
        "iscrowd": (target["iscrowd"] | (visible < _LEAST_VISIBLE))[kept],
    }


def _part_of(view: Tensor, window: Window, share: float) -> Window:
    size = [max(round(side * share), 1) for side in view.shape[1:]]
    top, left, height, width = v2.RandomCrop.get_params(view, size)
    x, y = window[0] + left, window[1] + top
    return x, y, x + width, y + height


def shown(
    config: DetectorConfig,
    image: Tensor,
    target: Target,
    proposals: Tensor | None,
    share: float,
    zoom: float,
) -> Shown:
    """Crops a view to `share` of its sides. Its objects get `zoom` times their usual size."""
    views = Views(image.shape[1], image.shape[2], config.tile_size)
    view = _choose_view(views, target["boxes"])
    window, pixels = views.windows[view], views.crop(view, image)
    scale = config.scale_for(*pixels.shape[1:]) * zoom
    if len(views) == 1 and share == 1:
        return Shown(image, target, proposals, scale)
    if len(views) > 1 and view == 0:
        target = rows_of(target, views.may_report(0, target["boxes"]))
    if share < 1:
        window = _part_of(pixels, window, share)
    if proposals is not None:
        proposals = _clipped(proposals[views.owners(proposals) == view], window)
    x1, y1, x2, y2 = window
    return Shown(image[:, y1:y2, x1:x2], target_in(window, target), proposals, scale)


def share_and_zoom(config: DetectorConfig) -> tuple[float, float]:
    """They hold for a whole batch, so that little of it is padding."""
    zoom = 1 + config.scale_jitter * (2 * float(torch.rand(())) - 1)
    share = 1 - config.crop_jitter * float(torch.rand(())) if config.crop_jitter else 1
    return share, zoom
