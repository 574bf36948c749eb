"""The views in which a large image is looked at, so that its small objects are not shrunk away.

View 0 is the whole image, for the objects that are larger than the tiles' overlap. The others are
tiles: each smaller object lies wholly in the tile whose centre is nearest to its own.
"""

import math

import torch
from torch import Tensor

from rcnn_ops.ops.selective_search import selective_search

_OVERLAP = 0.25  # of a tile's side: more costs tiles, less leaves smaller objects to view 0
_SLACK = 0.25  # of the overlap: two views both report what is this near to their border


def _starts(length: int, tile_size: int) -> Tensor:
    spare = max(length - tile_size, 0)
    count = math.ceil(spare / (tile_size * (1 - _OVERLAP))) + 1
    return torch.linspace(0, spare, count, device="cpu").round()


def _longer_sides(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).amax(1)


class Views:
    """Of one image. With a `tile_size` of 0, or one that holds the image, there is only view 0."""

    def __init__(self, height: int, width: int, tile_size: int) -> None:
        self.height, self.width, self.tile_size = height, width, tile_size
        self.windows = [(0, 0, width, height)]
        """Each view's `(x1, y1, x2, y2)`."""
        if 0 < tile_size < max(height, width):
            self._lefts, self._tops = _starts(width, tile_size), _starts(height, tile_size)
            self.windows += [
                (x, y, min(x + tile_size, width), min(y + tile_size, height))
                for y in self._tops.int().tolist()
                for x in self._lefts.int().tolist()
            ]

    def __len__(self) -> int:
        return len(self.windows)

    def crop(self, view: int, image: Tensor) -> Tensor:
        x1, y1, x2, y2 = self.windows[view]
        return image[:, y1:y2, x1:x2]

    def origin(self, view: int, boxes: Tensor) -> Tensor:
        """What is added to `boxes` to take them from the view to the image."""
        return boxes.new_tensor(self.windows[view][:2] * 2)

    def owners(self, boxes: Tensor) -> Tensor:
        """The one view in which each box is best seen."""
        if len(self) == 1:
            return boxes.new_zeros(len(boxes), dtype=torch.int64)
        corners = (boxes[:, :2] + boxes[:, 2:] - self.tile_size) / 2  # of a tile around each box
        column = (corners[:, :1] - self._lefts.to(boxes.device)).abs().argmin(1)
        row = (corners[:, 1:] - self._tops.to(boxes.device)).abs().argmin(1)
        is_small = _longer_sides(boxes) <= _OVERLAP * self.tile_size
        return (1 + row * len(self._lefts) + column) * is_small

    def own_boxes(self, view: int, boxes: Tensor) -> Tensor:
        """Those that the view owns, in its coordinates."""
        return boxes[self.owners(boxes) == view] - self.origin(view, boxes)

    def may_report(self, view: int, boxes: Tensor) -> Tensor:
        """Which of a view's detections, in the image's coordinates, are its to make."""
        overlap = _OVERLAP * self.tile_size
        if view == 0:
            return _longer_sides(boxes) > (1 - _SLACK) * overlap
        window = boxes.new_tensor(self.windows[view])
        is_inner_edge = window != boxes.new_tensor(self.windows[0])
        centres = ((boxes[:, :2] + boxes[:, 2:]) / 2).repeat(1, 2)
        # Near an inner edge, a box may be a part of an object that the next tile has whole.
        is_near = (centres - window).abs() < (0.5 - _SLACK) * overlap
        is_cut = (boxes - window).abs() < 0.02 * overlap
        is_small = _longer_sides(boxes) <= (1 + _SLACK) * overlap
        return is_small & ~((is_near | is_cut) & is_inner_edge).any(1)


def search(image: Tensor, max_boxes: int, tile_size: int) -> Tensor:
    """Selective search in each view of a uint8 `[3, H, W]` image on the CPU."""
    views = Views(image.shape[1], image.shape[2], tile_size)
    found = []
    for view in range(len(views)):
        pixels = views.crop(view, image).permute(1, 2, 0).numpy()
        boxes = torch.from_numpy(selective_search(pixels, "fast", max_boxes))
        boxes += views.origin(view, boxes)
        found.append(boxes[views.owners(boxes) == view])
    return torch.cat(found)
