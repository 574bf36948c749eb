import math

import torch
from torch import Tensor

from rcnn_ops.reference._precision import widen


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
    a, b = widen(a, b)
    diagonal_eps = 1e-7 if as_loss and kind == "ciou" else eps
    area_eps = diagonal_eps if as_loss else 0.0
    size_a, size_b = a[..., 2:] - a[..., :2], b[..., 2:] - b[..., :2]
    inner = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).relu()
    outer = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    if not as_loss:
        outer = outer.relu()
    common = inner[..., 0] * inner[..., 1]
    union = size_a[..., 0] * size_a[..., 1] + size_b[..., 0] * size_b[..., 1] - common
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


def paired_box_iou(boxes1: Tensor, boxes2: Tensor, kind: str = "iou", eps: float = 1e-7) -> Tensor:
    return _overlap(boxes1, boxes2, kind, eps, as_loss=False)


def box_iou(boxes1: Tensor, boxes2: Tensor, kind: str = "iou", eps: float = 1e-7) -> Tensor:
    return paired_box_iou(boxes1[..., :, None, :], boxes2[..., None, :, :], kind, eps)


def box_iou_loss(boxes1: Tensor, boxes2: Tensor, kind: str, eps: float = 1e-7) -> Tensor:
    """Not reduced."""
    return 1 - _overlap(boxes1, boxes2, kind, eps, as_loss=True)
