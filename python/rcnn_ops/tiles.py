"""The views in which a large image is looked at, so that its small objects are not shrunk away.

View 0 is the whole image, for the objects that are larger than the tiles' overlap. The others are
tiles: each smaller object lies wholly in the tile whose centre is nearest to its own.
"""

from typing import Any

import torch
from torch import Tensor

from rcnn_ops.ops.selective_search import selective_search

Window = tuple[int, int, int, int]
"""`(x1, y1, x2, y2)`."""

_OVERLAP = 0.25  # of a tile's side: more costs tiles, less leaves smaller objects to view 0
_SLACK = 0.25  # of the overlap: two views both report what is this near to their border


def _starts(length: int, tile_size: int) -> Tensor:
    spare: Any = torch.sym_max(length - tile_size, 0)  # `max` would fix an exported size
    stride = round(tile_size * (1 - _OVERLAP))
    steps = (spare + stride - 1) // stride
    return (torch.arange(steps + 1, device="cpu") * spare).floor_divide(torch.sym_max(steps, 1))


def windows_of(height: int, width: int, tile_size: int) -> Tensor:
    """int64 `[V, 4]`: the whole image, and then its tiles, row by row."""
    tops, lefts = torch.meshgrid(
        _starts(height, tile_size), _starts(width, tile_size), indexing="ij"
    )
    rights, bottoms = (lefts + tile_size).clamp(max=width), (tops + tile_size).clamp(max=height)
    windows = torch.stack([lefts, tops, rights, bottoms], 2).flatten(0, 1)
    whole = torch.cat([windows[:1, :2], windows[-1:, 2:]], 1)
    return torch.cat([whole, windows])


def _longer_sides(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).amax(1)


def may_report(boxes: Tensor, window: Tensor, whole: Tensor, tile_size: int) -> Tensor:
    """Which of a view's detections, in the image's coordinates, are its to make."""
    overlap, is_inner_edge = _OVERLAP * tile_size, window != whole
    centres = ((boxes[:, :2] + boxes[:, 2:]) / 2).repeat(1, 2)
    # Near an inner edge, a box may be a part of an object that the next tile has whole.
    is_near = (centres - window).abs() < (0.5 - _SLACK) * overlap
    is_cut = (boxes - window).abs() < 0.02 * overlap
    is_small = _longer_sides(boxes) <= (1 + _SLACK) * overlap
    for_a_tile = is_small & ~((is_near | is_cut) & is_inner_edge).any(1)
    for_the_whole = (_longer_sides(boxes) > (1 - _SLACK) * overlap) | (whole.max() <= tile_size)
    is_tile = is_inner_edge.any()
    return (is_tile & for_a_tile) | (~is_tile & for_the_whole)


class Views:
    """Of one image. With a `tile_size` of 0, or one that holds the image, there is only view 0."""

    def __init__(self, height: int, width: int, tile_size: int) -> None:
        self.height, self.width, self.tile_size = height, width, tile_size
        self.windows: list[Window] = [(0, 0, width, height)]
        if 0 < tile_size < max(height, width):
            self._lefts, self._tops = _starts(width, tile_size), _starts(height, tile_size)
            self.windows = [*map(tuple, windows_of(height, width, tile_size).tolist())]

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

    def boxes_by_view(self, boxes: Tensor) -> list[Tensor]:
        """Those that each view owns, in their order and in its coordinates."""
        owners = self.owners(boxes)
        parts = boxes[owners.argsort(stable=True)].split(
            owners.bincount(minlength=len(self)).tolist()
        )
        return [own - self.origin(view, own) for view, own in enumerate(parts)]

    def may_report(self, view: int, boxes: Tensor) -> Tensor:
        window, whole = boxes.new_tensor(self.windows[view]), boxes.new_tensor(self.windows[0])
        return may_report(boxes, window, whole, self.tile_size)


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
