"""Box helpers in plain torch. Boxes are `[..., 4]`, as `(x1, y1, x2, y2)` unless stated."""

import torch
from torch import Tensor


def check_boxes(boxes: Tensor, name: str = "boxes") -> None:
    if boxes.dim() == 0 or boxes.size(-1) != 4:
        raise RuntimeError(f"{name} has shape {list(boxes.shape)}, expected [..., 4]")


def at_least_float32(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def _check_format(fmt: str, name: str) -> None:
    if fmt not in ("xyxy", "xywh", "cxcywh"):
        raise ValueError(f"{name} is '{fmt}', expected 'xyxy', 'xywh' or 'cxcywh'")


def _widened(boxes: Tensor) -> Tensor:
    """`boxes` in a dtype in which sums and products neither overflow nor round coarsely."""
    check_boxes(boxes)
    return at_least_float32(boxes) if boxes.is_floating_point() else boxes.long()


def box_area(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """The areas `[...]`: int64 for integer boxes, and at least float32 for the rest."""
    _check_format(fmt, "fmt")
    boxes = _widened(boxes)
    size = boxes[..., 2:] - boxes[..., :2] if fmt == "xyxy" else boxes[..., 2:]
    return size[..., 0] * size[..., 1]


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Converts between "xyxy" (corners), "xywh" (corner and size) and "cxcywh" (centre and size).

    Half-precision boxes come back as float32. Integer boxes come back as int64, or as float32 if
    a centre is involved.
    """
    _check_format(in_fmt, "in_fmt")
    _check_format(out_fmt, "out_fmt")
    wide = _widened(boxes)
    if in_fmt == out_fmt:
        return boxes.clone()
    point, rest = wide[..., :2], wide[..., 2:]
    if in_fmt == "xyxy":
        low, high = point, rest
    elif in_fmt == "xywh":
        low, high = point, point + rest
    else:
        low, high = point - rest / 2, point + rest / 2
    if out_fmt == "xyxy":
        return torch.cat([low, high], -1)
    return torch.cat([low if out_fmt == "xywh" else (low + high) / 2, high - low], -1)


def clip_boxes_to_image(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """Clips boxes to an image of `size` `(height, width)`. Half precision becomes float32."""
    check_boxes(boxes)
    if boxes.is_floating_point():
        boxes = at_least_float32(boxes)  # bfloat16 would round the image's size up
    xs, ys = boxes[..., 0::2].clamp(0, size[1]), boxes[..., 1::2].clamp(0, size[0])
    return torch.stack([xs, ys], -1).flatten(-2)


def remove_small_boxes(boxes: Tensor, min_size: float) -> Tensor:
    """The indices of those `[N, 4]` boxes whose sides are both at least `min_size`."""
    boxes = _widened(boxes)
    return torch.where((boxes[..., 2:] - boxes[..., :2] >= min_size).all(-1))[0]
