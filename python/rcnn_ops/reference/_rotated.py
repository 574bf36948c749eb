"""The intersection of rotated boxes, by clipping one's polygon to the other."""

import torch
from torch import Tensor


def _turn(x: Tensor, y: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
    """Counter-clockwise, with y pointing down."""
    radians = torch.deg2rad(degrees)
    return x * radians.cos() + y * radians.sin(), y * radians.cos() - x * radians.sin()


def _clip(u: Tensor, v: Tensor, limit: Tensor) -> tuple[Tensor, Tensor]:
    """Clips polygons `[..., K]` to `|u| <= limit`, which gives `[..., 2 K]`.

    Each edge gives the two ends of its part inside. An edge that is outside gives points on the
    limit, which add no area.
    """
    next_u, next_v = u.roll(-1, -1), v.roll(-1, -1)
    is_level = next_u == u
    run = torch.where(is_level, 1, next_u - u)
    first_u, last_u = (torch.where(w.abs() > limit, limit * w.sign(), w) for w in (u, next_u))
    first_v = v + (next_v - v) * ((first_u - u) / run).clamp(0, 1)
    last_v = next_v - (next_v - v) * ((next_u - last_u) / run).clamp(0, 1)
    return (
        torch.stack([first_u, last_u], -1).flatten(-2),
        torch.stack([first_v, last_v], -1).flatten(-2),
    )


def _tidy(boxes: Tensor) -> Tensor:
    """Boxes that overlap nothing become points, and angles lose their whole turns."""
    usable = boxes.isfinite().all(-1, keepdim=True) & (boxes[..., 2:4] > 0).all(-1, keepdim=True)
    boxes = torch.where(usable, boxes, 0)
    return torch.cat([boxes[..., :4], boxes[..., 4:].fmod(360)], -1)


def rotated_areas(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The intersections of "cxcywhr" boxes `[..., 5]`, and the areas of `a` and of `b`."""
    x_a, y_a, width_a, height_a, degrees_a = _tidy(a).split(1, -1)
    x_b, y_b, width_b, height_b, degrees_b = _tidy(b).split(1, -1)
    left, top = -width_b / 2, -height_b / 2
    corners = torch.cat([left, -left, -left, left], -1), torch.cat([top, top, -top, -top], -1)
    # In a's own frame, where it is upright and centred.
    centre_x, centre_y = _turn(x_b - x_a, y_b - y_a, -degrees_a)
    x, y = _turn(*corners, degrees_b - degrees_a)
    x, y = _clip(centre_x + x, centre_y + y, width_a / 2)
    y, x = _clip(y, x, height_a / 2)
    common = ((x + x.roll(-1, -1)) * (y.roll(-1, -1) - y)).sum(-1) / 2
    # Rounding leaves a trace of an area where there is none.
    area_a, area_b = (width_a * height_a)[..., 0], (width_b * height_b)[..., 0]
    is_real = (common > 8 * torch.finfo(a.dtype).eps * area_a) & (area_b > 0)
    return torch.where(is_real, common, 0), area_a, area_b
