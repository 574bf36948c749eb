"""Our ops in standard ONNX operators (opset 18), with our rules where ONNX's differ."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnxscript import ir
from onnxscript import opset18 as op

from rcnn_ops.integration._onnx_values import (
    DOUBLE,
    FLOAT,
    INT64,
    Value,
    area,
    columns,
    ints,
    like,
    true_indices,
    wide_type,
    widen,
)

_SMALLEST_FLOAT = float(np.finfo(np.float32).tiny)


def _ratio(numerator: Value, denominator: Value) -> Value:
    zero = like(0, numerator)
    return op.Where(
        op.Equal(denominator, zero), op.Mul(numerator, zero), op.Div(numerator, denominator)
    )


def _squared_length(vector: Value) -> Value:
    # ONNX Runtime 1.23 reduces an empty tensor to the wrong shape if the axis is negative.
    squares = op.Mul(vector, vector)
    return op.Add(columns(squares, 0, 1), columns(squares, 1, 2))


def _angle(size: Value) -> Value:
    width, height = (op.Cast(columns(size, i, i + 1), to=FLOAT) for i in (0, 1))
    is_flat = op.Equal(width, like(0, width))
    return op.CastLike(op.Where(is_flat, width, op.Atan(op.Div(width, height))), size)


def _overlap(a: Value, b: Value, kind: str, eps: float) -> Value:
    """Of `[..., 4]` boxes that broadcast. Every term keeps a last dimension of 1 until the end."""
    (low_a, high_a), (low_b, high_b) = ((columns(x, 0, 2), columns(x, 2, 4)) for x in (a, b))
    size_a, size_b, zero = op.Sub(high_a, low_a), op.Sub(high_b, low_b), like(0, a)
    common = area(op.Max(op.Sub(op.Min(high_a, high_b), op.Max(low_a, low_b)), zero))
    union = op.Sub(op.Add(area(size_a), area(size_b)), common)
    if kind == "iof":  # the product is NaN if a box is not finite
        union = op.Add(area(size_a), op.Mul(union, zero))
    overlap = iou = op.Where(op.Greater(union, zero), op.Div(common, union), zero)
    if kind not in ("iou", "iof"):
        outer = op.Max(op.Sub(op.Max(high_a, high_b), op.Min(low_a, low_b)), zero)
        if kind == "giou":
            penalty = _ratio(op.Sub(area(outer), union), area(outer))
        else:
            offset = op.Div(op.Sub(op.Add(low_a, high_a), op.Add(low_b, high_b)), like(2, a))
            penalty = _ratio(_squared_length(offset), op.Add(_squared_length(outer), like(eps, a)))
        overlap = op.Sub(iou, penalty)
    if kind == "ciou":
        turn = op.Sub(_angle(size_a), _angle(size_b))
        aspect = op.Mul(like(4 / math.pi**2, a), op.Mul(turn, turn))
        balance = op.Add(op.Add(op.Sub(like(1, a), iou), aspect), like(eps, a))
        overlap = op.Sub(overlap, op.Mul(_ratio(aspect, balance), aspect))
    return op.Squeeze(overlap, ints(-1))


def _widen_boxes(*boxes: Value) -> list[Value]:
    """As the kernels do: float32 would round large integer coordinates."""
    if any(one.dtype.is_integer() and one.dtype.itemsize >= 4 for one in boxes):
        return [op.Cast(one, to=DOUBLE) for one in boxes]
    return widen(*boxes)


def box_iou(boxes1: Value, boxes2: Value, kind: str, eps: float) -> Value:
    a, b = _widen_boxes(boxes1, boxes2)
    overlaps = _overlap(op.Unsqueeze(a, ints(-2)), op.Unsqueeze(b, ints(-3)), kind, eps)
    return op.Cast(overlaps, to=wide_type(boxes1, boxes2))


def paired_box_iou(
    boxes1: Value, boxes2: Value, kind: str, eps: float, as_loss: bool, reduction: str
) -> Value:
    if as_loss or reduction != "none":
        raise NotImplementedError("the IoU losses do not export to ONNX")
    a, b = _widen_boxes(boxes1, boxes2)
    return op.Cast(_overlap(a, b, kind, eps), to=wide_type(boxes1, boxes2))


def nms(
    boxes: Value, scores: Value, iou_threshold: float, idxs: Value | None, max_output: int | None
) -> Value:
    groups = None if idxs is None else as_groups(idxs, idxs.dtype)
    return suppress(boxes, widen(scores)[0], iou_threshold, groups, max_output)


def as_groups(idxs: Value, dtype: Any) -> Value:
    """In one of the types for which runtimes have `Unique`."""
    return idxs if dtype == INT64 else op.Cast(idxs, to=DOUBLE)


def suppress(
    boxes: Value, scores: Value, iou_threshold: float, groups: Value | None, max_output: int | None
) -> Value:
    boxes = op.Cast(boxes, to=FLOAT)
    count = op.Shape(scores)
    # ONNX leaves the order of ties and of NaN open, so it is given each box's rank as its score.
    is_nan = op.IsNaN(scores)
    (numbers, nans), zero = map(true_indices, (op.Not(is_nan), is_nan)), like(0, boxes)
    best_first = op.TopK(op.Gather(scores, numbers), op.Shape(numbers))[1]
    order = op.Concat(op.Gather(numbers, best_first), nans, axis=0)
    limit = count if max_output is None else ints(max_output)
    if iou_threshold >= 1:
        return op.Slice(order, ints(0), limit)
    boxes = op.Gather(boxes, order)
    merit = op.Cast(
        op.Range(op.Squeeze(count), op.Constant(value_int=0), op.Constant(value_int=-1)), to=FLOAT
    )
    # ONNX would swap an inverted box's corners; here it overlaps nothing.
    is_proper = op.Greater(columns(boxes, 2, 4), columns(boxes, 0, 2))
    boxes = op.Where(op.And(columns(is_proper, 0, 1), columns(is_proper, 1, 2)), boxes, zero)
    merit = op.Unsqueeze(merit, ints(0))
    if groups is not None:  # one ONNX class per group, in which the other groups' boxes score 0
        groups = op.Gather(groups, order)
        members = op.Equal(op.Unsqueeze(op.Unique(groups)[0], ints(1)), groups)
        merit = op.Where(members, merit, zero)
    # OpenVINO also suppresses at the threshold, so at 0 it would suppress disjoint boxes.
    threshold = _SMALLEST_FLOAT if iou_threshold == 0 else iou_threshold
    selected = op.NonMaxSuppression(
        op.Unsqueeze(boxes, ints(0)),
        op.Unsqueeze(merit, ints(0)),
        limit,
        op.Constant(value_floats=[float(threshold)]),
        op.Constant(value_floats=[0.5]),
    )
    ranks = op.Gather(selected, op.Constant(value_int=2), axis=1)
    return op.Gather(order, op.TopK(ranks, op.Min(op.Shape(ranks), limit), largest=0)[0])


def _pool_valid_rois(input: Value, rois: Value, pool: Any) -> Value:
    """Runs `pool(maps, rois)` in float32, and applies the rules for padding and non-finite RoIs."""
    rois = op.Cast(rois, to=FLOAT)
    zero = like(0, rois)
    poison = op.ReduceSum(op.Mul(rois, zero), ints(1))  # NaN for a non-finite row, else 0
    is_padding = op.Equal(columns(rois, 0, 1), like(-1, rois))
    is_skipped = op.Or(is_padding, op.IsNaN(poison))
    pooled = pool(op.Cast(input, to=FLOAT), op.Where(is_skipped, zero, rois))
    skip, filler = (
        op.Unsqueeze(x, ints(2, 3)) for x in (is_skipped, op.Where(is_padding, zero, poison))
    )
    return op.CastLike(op.Where(skip, filler, pooled), input)


def roi_align(
    input: Value,
    rois: Value,
    spatial_scale: float,
    height: int,
    width: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Value:
    def pool(maps: Value, rois: Value) -> Value:
        return op.RoiAlign(
            maps,
            columns(rois, 1, 5),
            op.Cast(op.Squeeze(columns(rois, 0, 1), ints(1)), to=INT64),
            coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
            output_height=height,
            output_width=width,
            sampling_ratio=max(sampling_ratio, 0),
            spatial_scale=spatial_scale,
        )

    return _pool_valid_rois(input, rois, pool)


def roi_pool(
    input: Value,
    rois: Value,
    spatial_scale: float,
    height: int,
    width: int,
    channels_last: bool,
    with_argmax: bool,
) -> Sequence[Value]:
    def pool(maps: Value, rois: Value) -> Value:
        return op.MaxRoiPool(maps, rois, pooled_shape=[height, width], spatial_scale=spatial_scale)

    no_argmax = op.Constant(value=ir.tensor(np.zeros(0, np.int32)))  # only a gradient reads it
    return _pool_valid_rois(input, rois, pool), no_argmax
