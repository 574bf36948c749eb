import math

import torch
from torch import Tensor

from rcnn_ops.reference._precision import widen
from rcnn_ops.reference._rotated import rotated_areas


def _divide(a: Tensor, b: Tensor, defined: Tensor) -> Tensor:
    """`a / b` where `defined`, else 0, with a finite gradient."""
    return torch.where(defined, a / torch.where(defined, b, 1), 0)


def _angle(size: Tensor) -> Tensor:
    """atan(width / height), through atan2, whose gradient is finite for a flat box."""
    width, height = size.unbind(-1)
    is_point = (width == 0) & (height == 0)
    flip = torch.where(height < 0, -1, 1)
    return torch.atan2(
        torch.where(is_point, 0, width * flip), torch.where(is_point, 1, height * flip)
    )


def _overlap(a: Tensor, b: Tensor, kind: str, eps: float, as_loss: bool) -> Tensor:
    diagonal_eps = 1e-7 if as_loss and kind == "ciou" else eps
    area_eps = diagonal_eps if as_loss else 0.0
    size_a, size_b = a[..., 2:] - a[..., :2], b[..., 2:] - b[..., :2]
    inner = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).relu()
    outer = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    if not as_loss:
        outer = outer.relu()
    common = inner[..., 0] * inner[..., 1]
    area_a, area_b = size_a[..., 0] * size_a[..., 1], size_b[..., 0] * size_b[..., 1]
    if kind == "iof":
        return _divide(common, area_a, (area_a > 0) & (area_a + area_b).isfinite())
    union = area_a + area_b - common
    iou = _divide(common, union + area_eps, union + area_eps > 0)
    if kind == "iou":
        return iou
    if kind == "giou":
        enclosed = outer[..., 0] * outer[..., 1]
        return iou - _divide(enclosed - union, enclosed + area_eps, enclosed + area_eps != 0)
    offset = (a[..., :2] + a[..., 2:]) / 2 - (b[..., :2] + b[..., 2:]) / 2
    diagonal = outer.square().sum(-1) + diagonal_eps
    diou = iou - _divide(offset.square().sum(-1), diagonal, diagonal != 0)
    if kind == "diou":
        return diou
    aspect = 4 / math.pi**2 * (_angle(size_a) - _angle(size_b)).square()
    balance = 1 - iou + aspect + eps
    return diou - _divide(aspect, balance, balance != 0).detach() * aspect


def _rotated_overlap(a: Tensor, b: Tensor, kind: str) -> Tensor:
    common, area_a, area_b = rotated_areas(a, b)
    return _divide(common, area_a if kind == "iof" else area_a + area_b - common, common > 0)


def widen_boxes(*boxes: Tensor) -> list[Tensor]:
    """As `widen`, but in float64 also for integers that float32 would round."""
    if any(not one.is_floating_point() and one.element_size() > 2 for one in boxes):
        return [one.double() for one in boxes]
    return widen(*boxes)


def _result_dtype(boxes1: Tensor, boxes2: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in (boxes1.dtype, boxes2.dtype) else torch.float32


def paired_box_iou(
    boxes1: Tensor, boxes2: Tensor, kind: str = "iou", eps: float = 1e-7, fmt: str = "xyxy"
) -> Tensor:
    """`fmt` is "xyxy" or "cxcywhr"."""
    a, b = widen_boxes(boxes1, boxes2)
    overlap = (
        _rotated_overlap(a, b, kind)
        if fmt == "cxcywhr"
        else _overlap(a, b, kind, eps, as_loss=False)
    )
    return overlap.to(_result_dtype(boxes1, boxes2))


def box_iou(
    boxes1: Tensor, boxes2: Tensor, kind: str = "iou", eps: float = 1e-7, fmt: str = "xyxy"
) -> Tensor:
    return paired_box_iou(boxes1[..., :, None, :], boxes2[..., None, :, :], kind, eps, fmt)


def box_iou_loss(boxes1: Tensor, boxes2: Tensor, kind: str, eps: float = 1e-7) -> Tensor:
    """Not reduced."""
    a, b = widen_boxes(boxes1, boxes2)
    return (1 - _overlap(a, b, kind, eps, as_loss=True)).to(_result_dtype(boxes1, boxes2))
