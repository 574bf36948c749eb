"""IoU and its generalized, distance and complete forms: for all pairs, for pairs, and as losses."""

from typing import Any

import torch
from torch import Tensor

from rcnn_ops.ops._define import (
    FIRST_ORDER_ONLY,
    Gradient,
    computing_dtype,
    define,
    save_two_tensors,
)
from rcnn_ops.ops.boxes import box_convert


def _matrix_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    arguments = (grad, *ctx.saved_tensors, *ctx.options)
    return tuple(
        _matrix_backward(*arguments, side == 1) if ctx.needs_input_grad[side] else None
        for side in (0, 1)
    )


def _paired_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    boxes = ctx.saved_tensors
    return tuple(
        _paired_backward(grad, boxes[side], boxes[1 - side], *ctx.options)
        if ctx.needs_input_grad[side]
        else None
        for side in (0, 1)
    )


_matrix = define(
    "box_iou(Tensor boxes1, Tensor boxes2, str kind, float eps) -> Tensor",
    lambda a, b, *_: a.new_empty((*a.shape[:-1], b.shape[-2]), dtype=computing_dtype(a, b)),
    Gradient(save_two_tensors, _matrix_gradients),
)
_matrix_backward = define(
    "box_iou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, str kind, float eps, bool second)"
    " -> Tensor",
    lambda grad, a, b, kind, eps, second: a.new_empty(
        (b if second else a).shape, dtype=computing_dtype(a, b)
    ),
    FIRST_ORDER_ONLY,
)
_PAIRED = "Tensor boxes1, Tensor boxes2, str kind, float eps, bool as_loss, str reduction"
_paired = define(
    f"paired_box_iou({_PAIRED}) -> Tensor",
    lambda a, b, *options: a.new_empty(
        a.shape[:-1] if options[-1] == "none" else (), dtype=computing_dtype(a, b)
    ),
    Gradient(save_two_tensors, _paired_gradients),
)
_paired_backward = define(
    f"paired_box_iou_backward(Tensor grad, {_PAIRED}) -> Tensor",
    lambda grad, a, b, *_: a.new_empty(a.shape, dtype=computing_dtype(a, b)),
    FIRST_ORDER_ONLY,
)


def _broadcast(boxes1: Tensor, boxes2: Tensor, kept: int) -> tuple[Tensor, Tensor]:
    """Broadcasts all but the last `kept` dimensions. The op reports what does not fit."""
    if min(boxes1.dim(), boxes2.dim()) < kept:
        return boxes1, boxes2
    dimensions = max(boxes1.dim(), boxes2.dim())
    shape1 = [1] * (dimensions - boxes1.dim()) + list(boxes1.shape)
    shape2 = [1] * (dimensions - boxes2.dim()) + list(boxes2.shape)
    for i in range(dimensions - kept):
        if shape1[i] == 1:
            shape1[i] = shape2[i]
        elif shape2[i] == 1:
            shape2[i] = shape1[i]
    return boxes1.expand(shape1), boxes2.expand(shape2)


def _all_pairs(boxes1: Tensor, boxes2: Tensor, kind: str, eps: float) -> Tensor:
    if boxes1.ndim != 2 or boxes2.ndim != 2:
        boxes1, boxes2 = _broadcast(boxes1, boxes2, 2)
    if not torch.jit.is_scripting():
        return _matrix(boxes1, boxes2, kind, eps)
    return torch.ops.rcnn_ops.box_iou(boxes1, boxes2, kind, eps)


def _pairs(
    boxes1: Tensor, boxes2: Tensor, kind: str, eps: float, as_loss: bool, reduction: str
) -> Tensor:
    if boxes1.shape != boxes2.shape:
        boxes1, boxes2 = _broadcast(boxes1, boxes2, 1)
    if not torch.jit.is_scripting():
        return _paired(boxes1, boxes2, kind, eps, as_loss, reduction)
    return torch.ops.rcnn_ops.paired_box_iou(boxes1, boxes2, kind, eps, as_loss, reduction)


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """The IoU `[..., N, M]` of every box of `[..., N, 4]` with every box of `[..., M, 4]`.

    Leading dimensions broadcast. `fmt` is "xyxy", "xywh" or "cxcywh". The result is float32, or
    float64 if either input is, and 0 where the union is not positive.
    """
    if fmt != "xyxy":
        boxes1, boxes2 = box_convert(boxes1, fmt, "xyxy"), box_convert(boxes2, fmt, "xyxy")
    return _all_pairs(boxes1, boxes2, "iou", 0.0)


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """As `box_iou`, less the share of the enclosing box that neither box covers."""
    return _all_pairs(boxes1, boxes2, "giou", 0.0)


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """As `box_iou`, less the centres' squared distance over the enclosure's squared diagonal."""
    return _all_pairs(boxes1, boxes2, "diou", eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """As `distance_box_iou`, less a term for the difference in aspect ratio."""
    return _all_pairs(boxes1, boxes2, "ciou", eps)


def paired_box_iou(boxes1: Tensor, boxes2: Tensor, kind: str = "iou") -> Tensor:
    """The overlap `[...]` of corresponding boxes `[..., 4]`: "iou", "giou", "diou" or "ciou"."""
    return _pairs(boxes1, boxes2, kind, 1e-7, False, "none")


def generalized_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - generalized IoU of corresponding boxes `[..., 4]`, reduced by "none", "mean" or "sum"."""
    return _pairs(boxes1, boxes2, "giou", eps, True, reduction)


def distance_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - distance IoU of corresponding boxes `[..., 4]`, reduced by "none", "mean" or "sum"."""
    return _pairs(boxes1, boxes2, "diou", eps, True, reduction)


def complete_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - complete IoU of corresponding boxes `[..., 4]`, reduced by "none", "mean" or "sum"."""
    return _pairs(boxes1, boxes2, "ciou", eps, True, reduction)
