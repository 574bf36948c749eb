"""IoU and its generalized, distance and complete forms: for all pairs, for pairs, and as losses."""

from typing import Any

import torch
from torch import Tensor

from rcnn_ops.ops._define import BackwardOp, DifferentiableOp, Gradients, computing_dtype
from rcnn_ops.ops.boxes import box_convert

_matrix = DifferentiableOp("box_iou(Tensor boxes1, Tensor boxes2, str kind, float eps) -> Tensor")
# The gradient of boxes1, or of boxes2 if `second`.
_matrix_backward = BackwardOp(
    "box_iou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, str kind, float eps, bool second)"
    " -> Tensor"
)


@_matrix.fake
def _fake_matrix(boxes1: Tensor, boxes2: Tensor, kind: str, eps: float) -> Tensor:
    shape = (*boxes1.shape[:-1], boxes2.shape[-2])
    return boxes1.new_empty(shape, dtype=computing_dtype(boxes1, boxes2))


@_matrix_backward.fake
def _fake_matrix_backward(
    grad: Tensor, boxes1: Tensor, boxes2: Tensor, kind: str, eps: float, second: bool
) -> Tensor:
    shape = boxes2.shape if second else boxes1.shape
    return boxes1.new_empty(shape, dtype=computing_dtype(boxes1, boxes2))


@_matrix.save
def _save_matrix(
    ctx: Any, output: Tensor, boxes1: Tensor, boxes2: Tensor, kind: str, eps: float
) -> None:
    ctx.save_for_backward(boxes1, boxes2)
    ctx.kind, ctx.eps = kind, eps


@_matrix.backward
def _matrix_gradients(ctx: Any, grad: Tensor) -> Gradients:
    boxes1, boxes2 = ctx.saved_tensors
    grad_boxes1 = grad_boxes2 = None
    if ctx.needs_input_grad[0]:
        grad_boxes1 = _matrix_backward(grad, boxes1, boxes2, ctx.kind, ctx.eps, False)
    if ctx.needs_input_grad[1]:
        grad_boxes2 = _matrix_backward(grad, boxes1, boxes2, ctx.kind, ctx.eps, True)
    return grad_boxes1, grad_boxes2


_paired = DifferentiableOp(
    "paired_box_iou(Tensor boxes1, Tensor boxes2, str kind, float eps, bool as_loss,"
    " str reduction) -> Tensor"
)
# The gradient of boxes1. Every overlap is symmetric, so swapping the boxes gives that of boxes2.
_paired_backward = BackwardOp(
    "paired_box_iou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, str kind, float eps,"
    " bool as_loss, str reduction) -> Tensor"
)


@_paired.fake
def _fake_paired(
    boxes1: Tensor, boxes2: Tensor, kind: str, eps: float, as_loss: bool, reduction: str
) -> Tensor:
    shape = boxes1.shape[:-1] if reduction == "none" else ()
    return boxes1.new_empty(shape, dtype=computing_dtype(boxes1, boxes2))


@_paired_backward.fake
def _fake_paired_backward(
    grad: Tensor,
    boxes1: Tensor,
    boxes2: Tensor,
    kind: str,
    eps: float,
    as_loss: bool,
    reduction: str,
) -> Tensor:
    return boxes1.new_empty(boxes1.shape, dtype=computing_dtype(boxes1, boxes2))


@_paired.save
def _save_paired(
    ctx: Any,
    output: Tensor,
    boxes1: Tensor,
    boxes2: Tensor,
    kind: str,
    eps: float,
    as_loss: bool,
    reduction: str,
) -> None:
    ctx.save_for_backward(boxes1, boxes2)
    ctx.options = kind, eps, as_loss, reduction


@_paired.backward
def _paired_gradients(ctx: Any, grad: Tensor) -> Gradients:
    boxes1, boxes2 = ctx.saved_tensors
    grad_boxes1 = grad_boxes2 = None
    if ctx.needs_input_grad[0]:
        grad_boxes1 = _paired_backward(grad, boxes1, boxes2, *ctx.options)
    if ctx.needs_input_grad[1]:
        grad_boxes2 = _paired_backward(grad, boxes2, boxes1, *ctx.options)
    return grad_boxes1, grad_boxes2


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
