"""IoU and its generalized, distance and complete forms: for all pairs, for pairs, and as losses."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from rcnn_ops.ops._define import BackwardOp, DifferentiableOp, Gradients, computing_dtype
from rcnn_ops.ops.boxes import box_convert, check_boxes, numbers_in_a_box

_MATRIX = "Tensor boxes1, Tensor boxes2, str kind, float eps"
_matrix = DifferentiableOp(f"box_iou({_MATRIX}) -> Tensor")
_rotated_matrix = DifferentiableOp(f"box_iou_rotated({_MATRIX}) -> Tensor")
# The gradient of boxes1, or of boxes2 if `second`.
_matrix_backward = BackwardOp(f"box_iou_backward(Tensor grad, {_MATRIX}, bool second) -> Tensor")
_rotated_matrix_backward = BackwardOp(
    f"box_iou_rotated_backward(Tensor grad, {_MATRIX}, bool second) -> Tensor"
)


@_matrix.fake
@_rotated_matrix.fake
def _fake_matrix(boxes1: Tensor, boxes2: Tensor, kind: str, eps: float) -> Tensor:
    shape = (*boxes1.shape[:-1], boxes2.shape[-2])
    return boxes1.new_empty(shape, dtype=computing_dtype(boxes1, boxes2))


@_matrix_backward.fake
@_rotated_matrix_backward.fake
def _fake_matrix_backward(
    grad: Tensor, boxes1: Tensor, boxes2: Tensor, kind: str, eps: float, second: bool
) -> Tensor:
    shape = boxes2.shape if second else boxes1.shape
    return boxes1.new_empty(shape, dtype=computing_dtype(boxes1, boxes2))


@_matrix.save
@_rotated_matrix.save
def _save_matrix(
    ctx: Any, output: Tensor, boxes1: Tensor, boxes2: Tensor, kind: str, eps: float
) -> None:
    ctx.save_for_backward(boxes1, boxes2)
    ctx.kind, ctx.eps = kind, eps


def _matrix_gradients(backward: BackwardOp, ctx: Any, grad: Tensor) -> Gradients:
    boxes1, boxes2 = ctx.saved_tensors
    grad_boxes1 = grad_boxes2 = None
    if ctx.needs_input_grad[0]:
        grad_boxes1 = backward(grad, boxes1, boxes2, ctx.kind, ctx.eps, False)
    if ctx.needs_input_grad[1]:
        grad_boxes2 = backward(grad, boxes1, boxes2, ctx.kind, ctx.eps, True)
    return grad_boxes1, grad_boxes2


_matrix.backward(partial(_matrix_gradients, _matrix_backward))
_rotated_matrix.backward(partial(_matrix_gradients, _rotated_matrix_backward))

_PAIRED = f"{_MATRIX}, bool as_loss, str reduction"
_paired = DifferentiableOp(f"paired_box_iou({_PAIRED}) -> Tensor")
_rotated_paired = DifferentiableOp(f"paired_box_iou_rotated({_PAIRED}) -> Tensor")
# The gradient of boxes1. Swapping the boxes gives that of boxes2.
_paired_backward = BackwardOp(f"paired_box_iou_backward(Tensor grad, {_PAIRED}) -> Tensor")
_rotated_paired_backward = BackwardOp(
    f"paired_box_iou_rotated_backward(Tensor grad, {_PAIRED}) -> Tensor"
)


@_paired.fake
@_rotated_paired.fake
def _fake_paired(
    boxes1: Tensor, boxes2: Tensor, kind: str, eps: float, as_loss: bool, reduction: str
) -> Tensor:
    shape = boxes1.shape[:-1] if reduction == "none" else ()
    return boxes1.new_empty(shape, dtype=computing_dtype(boxes1, boxes2))


@_paired_backward.fake
@_rotated_paired_backward.fake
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
@_rotated_paired.save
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


def _paired_gradients(backward: BackwardOp, ctx: Any, grad: Tensor) -> Gradients:
    boxes1, boxes2 = ctx.saved_tensors
    grad_boxes1 = grad_boxes2 = None
    if ctx.needs_input_grad[0]:
        grad_boxes1 = backward(grad, boxes1, boxes2, *ctx.options)
    if ctx.needs_input_grad[1]:
        kind, eps, as_loss, reduction = ctx.options
        swapped_kind = "iof_swapped" if kind == "iof" else kind  # the others are symmetric
        grad_boxes2 = backward(grad, boxes2, boxes1, swapped_kind, eps, as_loss, reduction)
    return grad_boxes1, grad_boxes2


_paired.backward(partial(_paired_gradients, _paired_backward))
_rotated_paired.backward(partial(_paired_gradients, _rotated_paired_backward))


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


def _all_pairs(
    boxes1: Tensor, boxes2: Tensor, kind: str, eps: float, rotated: bool = False
) -> Tensor:
    if boxes1.ndim != 2 or boxes2.ndim != 2:
        boxes1, boxes2 = _broadcast(boxes1, boxes2, 2)
    if not torch.jit.is_scripting():
        return (_rotated_matrix if rotated else _matrix)(boxes1, boxes2, kind, eps)
    if rotated:
        return torch.ops.rcnn_ops.box_iou_rotated(boxes1, boxes2, kind, eps)
    return torch.ops.rcnn_ops.box_iou(boxes1, boxes2, kind, eps)


def _pairs(
    boxes1: Tensor,
    boxes2: Tensor,
    kind: str,
    eps: float,
    as_loss: bool,
    reduction: str,
    rotated: bool = False,
) -> Tensor:
    if boxes1.shape != boxes2.shape:
        boxes1, boxes2 = _broadcast(boxes1, boxes2, 1)
    if not torch.jit.is_scripting():
        return (_rotated_paired if rotated else _paired)(
            boxes1, boxes2, kind, eps, as_loss, reduction
        )
    if rotated:
        return torch.ops.rcnn_ops.paired_box_iou_rotated(
            boxes1, boxes2, kind, eps, as_loss, reduction
        )
    return torch.ops.rcnn_ops.paired_box_iou(boxes1, boxes2, kind, eps, as_loss, reduction)


def _for_the_kernels(boxes: Tensor, name: str, fmt: str) -> Tensor:
    """As "xyxy" or "cxcywhr". Integers become float64, since float32 would round large ones."""
    numbers = numbers_in_a_box(fmt, "fmt")
    check_boxes(boxes, name, numbers)
    exact = boxes if boxes.is_floating_point() else boxes.double()
    return box_convert(exact, fmt, "xyxy" if numbers == 4 else "cxcywhr")


def _in_result_dtype(overlaps: Tensor, boxes1: Tensor, boxes2: Tensor) -> Tensor:
    is_wide = boxes1.dtype == torch.float64 or boxes2.dtype == torch.float64
    return overlaps if is_wide else overlaps.float()


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """The IoU of every box of `boxes1` with every box of `boxes2`.

    Args:
        boxes1: `[..., N, K]`.
        boxes2: `[..., M, K]`. Leading dimensions broadcast.
        fmt: one of `box_convert`'s formats, upright or rotated, which also sets K.

    Returns:
        `[..., N, M]`, from 0 to 1: float32, or float64 if either input is. A box that is empty,
        inverted or not finite overlaps nothing.

    Example:
        >>> square = torch.tensor([[0.0, 0, 2, 2, 0]])
        >>> box_iou(square, torch.tensor([[0.0, 0, 2, 2, 45], [1, 0, 2, 2, 90]]), "cxcywhr")
        tensor([[0.7071, 0.3333]])
    """
    if fmt == "xyxy" or fmt == "cxcywhr":
        return _all_pairs(boxes1, boxes2, "iou", 0.0, fmt == "cxcywhr")
    first, second = _for_the_kernels(boxes1, "boxes1", fmt), _for_the_kernels(boxes2, "boxes2", fmt)
    overlaps = _all_pairs(first, second, "iou", 0.0, first.size(-1) == 5)
    return _in_result_dtype(overlaps, boxes1, boxes2)


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """As `box_iou`, less the share of the enclosing box that neither box covers.

    Args:
        boxes1: `[..., N, 4]`.
        boxes2: `[..., M, 4]`. Leading dimensions broadcast.

    Returns:
        `[..., N, M]`, from -1 to 1.

    Example:
        >>> generalized_box_iou(torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([[3.0, 0, 4, 1]]))
        tensor([[-0.5000]])
    """
    return _all_pairs(boxes1, boxes2, "giou", 0.0)


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """As `box_iou`, less the centres' squared distance over the enclosure's squared diagonal.

    Args:
        boxes1: `[..., N, 4]`.
        boxes2: `[..., M, 4]`. Leading dimensions broadcast.
        eps: is added to that squared diagonal.

    Returns:
        `[..., N, M]`, from -1 to 1.

    Example:
        >>> distance_box_iou(torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([[1.0, 0, 2, 1]]))
        tensor([[-0.2000]])
    """
    return _all_pairs(boxes1, boxes2, "diou", eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """As `distance_box_iou`, less a term for the difference in aspect ratio.

    Args:
        boxes1: `[..., N, 4]`.
        boxes2: `[..., M, 4]`. Leading dimensions broadcast.
        eps: keeps the divisions finite.

    Returns:
        `[..., N, M]`.

    Example:
        >>> complete_box_iou(torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([[0.0, 0, 2, 1]]))
        tensor([[0.4468]])
    """
    return _all_pairs(boxes1, boxes2, "ciou", eps)


def paired_box_iou(boxes1: Tensor, boxes2: Tensor, kind: str = "iou", fmt: str = "xyxy") -> Tensor:
    """The overlap `[...]` of each box of `boxes1` with the corresponding box of `boxes2`.

    Args:
        boxes1: `[..., K]`.
        boxes2: `[..., K]`. Leading dimensions broadcast.
        kind: "iou", or "iof" for the intersection over the area of the box of `boxes1`. Upright
            boxes also have "giou", "diou" and "ciou".
        fmt: one of `box_convert`'s formats, which also sets K.

    Example:
        >>> part, whole = torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([[0.0, 0, 2, 2]])
        >>> paired_box_iou(part, whole), paired_box_iou(part, whole, "iof")
        (tensor([0.2500]), tensor([1.]))
    """
    if fmt == "xyxy" or fmt == "cxcywhr":
        return _pairs(boxes1, boxes2, kind, 1e-7, False, "none", fmt == "cxcywhr")
    first, second = _for_the_kernels(boxes1, "boxes1", fmt), _for_the_kernels(boxes2, "boxes2", fmt)
    overlaps = _pairs(first, second, kind, 1e-7, False, "none", first.size(-1) == 5)
    return _in_result_dtype(overlaps, boxes1, boxes2)


def generalized_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 minus the generalized IoU of corresponding boxes.

    Args:
        boxes1: `[..., 4]`.
        boxes2: `[..., 4]`. Leading dimensions broadcast.
        reduction: "none", "mean" or "sum".
        eps: keeps the divisions finite.

    Returns:
        A loss for each pair `[...]`, or one number.

    Example:
        >>> predicted, target = torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([[3.0, 0, 4, 1]])
        >>> generalized_box_iou_loss(predicted, target)
        tensor([1.5000])
    """
    return _pairs(boxes1, boxes2, "giou", eps, True, reduction)


def distance_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 minus the distance IoU of corresponding boxes.

    Args:
        boxes1: `[..., 4]`.
        boxes2: `[..., 4]`. Leading dimensions broadcast.
        reduction: "none", "mean" or "sum".
        eps: keeps the divisions finite.

    Returns:
        A loss for each pair `[...]`, or one number.

    Example:
        >>> predicted, target = torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([[1.0, 0, 2, 1]])
        >>> distance_box_iou_loss(predicted, target)
        tensor([1.2000])
    """
    return _pairs(boxes1, boxes2, "diou", eps, True, reduction)


def complete_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 minus the complete IoU of corresponding boxes.

    Args:
        boxes1: `[..., 4]`.
        boxes2: `[..., 4]`. Leading dimensions broadcast.
        reduction: "none", "mean" or "sum".
        eps: keeps the divisions finite.

    Returns:
        A loss for each pair `[...]`, or one number.

    Example:
        >>> predicted, target = torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([[0.0, 0, 2, 1]])
        >>> complete_box_iou_loss(predicted, target)
        tensor([0.5532])
    """
    return _pairs(boxes1, boxes2, "ciou", eps, True, reduction)
