"""From boxes to regression targets, and back."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rcnn_ops.ops._define import BackwardOp, DifferentiableOp, Gradients, computing_dtype
from rcnn_ops.ops.boxes import at_least_float32, check_boxes, clip_boxes_to_image

UNIT_WEIGHTS = (1.0, 1.0, 1.0, 1.0)
MAX_LOG_SCALE = math.log(1000 / 16)

_decode = DifferentiableOp(
    "decode_boxes(Tensor deltas, Tensor boxes, float[] weights, float max_log_scale) -> Tensor"
)
decode_backward_op = BackwardOp(
    "decode_boxes_backward(Tensor grad, Tensor deltas, Tensor boxes, float[] weights,"
    " float max_log_scale) -> (Tensor, Tensor)"
)


@_decode.fake
def _fake(deltas: Tensor, boxes: Tensor, weights: list[float], max_log_scale: float) -> Tensor:
    return deltas.new_empty(deltas.shape, dtype=computing_dtype(deltas, boxes))


@decode_backward_op.fake
def _fake_backward(
    grad: Tensor, deltas: Tensor, boxes: Tensor, weights: list[float], max_log_scale: float
) -> tuple[Tensor, Tensor]:
    dtype = computing_dtype(deltas, boxes)
    return deltas.new_empty(deltas.shape, dtype=dtype), boxes.new_empty(boxes.shape, dtype=dtype)


@_decode.save
def _save(
    ctx: Any,
    output: Tensor,
    deltas: Tensor,
    boxes: Tensor,
    weights: list[float],
    max_log_scale: float,
) -> None:
    ctx.save_for_backward(deltas, boxes)
    ctx.weights, ctx.max_log_scale = weights, max_log_scale


@_decode.backward
def _backward(ctx: Any, grad: Tensor) -> Gradients:
    deltas, boxes = ctx.saved_tensors
    return decode_backward_op(grad, deltas, boxes, ctx.weights, ctx.max_log_scale)


def decode_boxes(
    deltas: Tensor,
    boxes: Tensor,
    weights: Sequence[float] = UNIT_WEIGHTS,
    max_log_scale: float = MAX_LOG_SCALE,
    image_size: tuple[int, int] | None = None,
) -> Tensor:
    """Applies `(dx, dy, dw, dh)` deltas to boxes. Differentiable in both.

    Args:
        deltas: `[..., 4]`, or per class `[..., 4 * C]` or `[..., C, 4]`.
        boxes: `[..., 4]`.
        weights: the deltas are divided by these.
        max_log_scale: the limit on `dw` and `dh` after that division.
        image_size: `(height, width)` to clip to.

    Returns:
        Boxes in the shape of `deltas`, in float32, or float64 if either input is.

    Example:
        >>> decode_boxes(torch.tensor([[0.5, 0, 0, 0]]), torch.tensor([[0.0, 0, 10, 10]]))
        tensor([[ 5.,  0., 15., 10.]])
    """
    decoded = _decode(deltas, boxes, weights, max_log_scale)
    if image_size is None:
        return decoded
    return clip_boxes_to_image(decoded.view(-1, 4), image_size).view(decoded.shape)


def encode_boxes(
    gt_boxes: Tensor, boxes: Tensor, weights: Sequence[float] = UNIT_WEIGHTS
) -> Tensor:
    """The deltas `[..., 4]` that `decode_boxes` would need to turn `boxes` into `gt_boxes`.

    Args:
        gt_boxes: `[..., 4]`, the targets.
        boxes: `[..., 4]`, such as anchors or proposals.
        weights: `(dx, dy, dw, dh)` are multiplied by these.

    Example:
        >>> encode_boxes(torch.tensor([[5.0, 0, 15, 10]]), torch.tensor([[0.0, 0, 10, 10]]))
        tensor([[0.5000, 0.0000, 0.0000, 0.0000]])
    """
    check_boxes(gt_boxes, "gt_boxes")
    check_boxes(boxes)
    if len(weights) != 4 or not all(weight > 0 for weight in weights):
        raise ValueError(f"weights is {weights}, expected 4 positive numbers")
    wanted, given = at_least_float32(gt_boxes).unbind(-1), at_least_float32(boxes).unbind(-1)
    shifts, growths = [], []
    for axis in (0, 1):
        gt_size, size = wanted[axis + 2] - wanted[axis], given[axis + 2] - given[axis]
        offset = wanted[axis].add(gt_size, alpha=0.5) - given[axis].add(size, alpha=0.5)
        shifts.append(offset / size)
        growths.append((gt_size / size).log())
    parts = zip(shifts + growths, weights, strict=True)
    return torch.stack([part if weight == 1 else part * weight for part, weight in parts], -1)
