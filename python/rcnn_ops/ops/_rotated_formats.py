"""Converts between the formats of rotated boxes, by way of "cxcywhr"."""

import torch
from torch import Tensor


def _half_sides(
    width: Tensor, height: Tensor, degrees: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The x and y of the step from a box's centre to its right side, and then to its bottom."""
    radians = torch.deg2rad(degrees.fmod(360))
    half_sine, half_cosine = radians.sin() / 2, radians.cos() / 2
    return width * half_cosine, -width * half_sine, height * half_sine, height * half_cosine


def _from_corners(boxes: Tensor) -> Tensor:
    x1, y1, x2, y2, x3, y3, _, _ = boxes.unbind(-1)
    right, up, side_x, side_y = x2 - x1, y1 - y2, x3 - x2, y3 - y2
    # A side of no length is given another, so that a padding box has a finite gradient.
    no_width, no_height = (right == 0) & (up == 0), (side_x == 0) & (side_y == 0)
    safe_right = right.masked_fill(no_width, 1)
    safe_width = torch.hypot(safe_right, up)
    height = torch.hypot(side_x.masked_fill(no_height, 1), side_y).masked_fill(no_height, 0)
    # Corners may also run counter-clockwise; the box then lies on the first side's other hand.
    step = height / safe_width
    step = torch.where(side_x * up + side_y * safe_right < 0, -step, step)
    x, y = x1 + (right + step * up) / 2, y1 + (step * safe_right - up) / 2
    degrees = torch.rad2deg(torch.atan2(up, safe_right))
    return torch.stack([x, y, safe_width.masked_fill(no_width, 0), height, degrees], -1)


def to_centred(boxes: Tensor, fmt: str) -> Tensor:
    if fmt == "cxcywhr":
        return boxes
    if fmt == "xyxyxyxy":
        return _from_corners(boxes)
    x, y, width, height, degrees = boxes.unbind(-1)
    right_x, right_y, down_x, down_y = _half_sides(width, height, degrees)
    return torch.stack([x + (right_x + down_x), y + (right_y + down_y), width, height, degrees], -1)


def from_centred(boxes: Tensor, fmt: str) -> Tensor:
    if fmt == "cxcywhr":
        return boxes
    x, y, width, height, degrees = boxes.unbind(-1)
    right_x, right_y, down_x, down_y = _half_sides(width, height, degrees)
    x3, y3 = right_x + down_x, right_y + down_y
    if fmt == "xywhr":
        return torch.stack([x - x3, y - y3, width, height, degrees], -1)
    x2, y2 = right_x - down_x, right_y - down_y
    return torch.stack([x - x3, y - y3, x + x2, y + y2, x + x3, y + y3, x - x2, y - y2], -1)
