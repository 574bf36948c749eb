"""The fused stages in standard ONNX operators (opset 18). Each image of a batch gets its own."""

import math
from collections.abc import Sequence

from onnxscript import opset18 as op

from rcnn_ops.integration._onnx_values import (
    FLOAT,
    Value,
    area,
    columns,
    ints,
    like,
    true_indices,
    wide_type,
    widen,
)
from rcnn_ops.integration.onnx_operators import as_groups, roi_align, suppress


def _images(batch: Value) -> list[Value]:
    count = batch.shape[0]
    if not isinstance(count, int):
        raise NotImplementedError("the fused stages export to ONNX for a fixed number of images")
    return [op.Gather(batch, op.Constant(value_int=image)) for image in range(count)]


def _stack(results: Sequence[Sequence[Value]]) -> list[Value]:
    """From each image's results to the batch's."""
    return [
        op.Concat(*(op.Unsqueeze(one, ints(0)) for one in of_images), axis=0)
        for of_images in zip(*results, strict=True)
    ]


def _pad(rows: Value, length: int, filler: int = 0) -> Value:
    missing = op.Sub(ints(length), op.Shape(rows, end=1))
    return op.Pad(rows, op.Concat(ints(0), missing, axis=0), like(filler, rows), ints(0))


def _count(rows: Value) -> Value:
    return op.Squeeze(op.Shape(rows, end=1))


def _both(pairs: Value) -> Value:
    """From `[N, 2]` truths to `[N]`."""
    return op.Squeeze(op.And(columns(pairs, 0, 1), columns(pairs, 1, 2)), ints(1))


def _sizes(boxes: Value) -> Value:
    return op.Sub(columns(boxes, 2, 4), columns(boxes, 0, 2))


def _decode(deltas: Value, boxes: Value, weights: Sequence[float], max_log_scale: float) -> Value:
    deltas = op.Div(deltas, like(weights, deltas))
    size, half = _sizes(boxes), like(0.5, boxes)
    centre = op.Add(columns(boxes, 0, 2), op.Mul(size, half))
    centre = op.Add(op.Mul(columns(deltas, 0, 2), size), centre)
    growth = op.Exp(op.Min(columns(deltas, 2, 4), like(max_log_scale, deltas)))
    reach = op.Mul(op.Mul(growth, size), half)
    return op.Concat(op.Sub(centre, reach), op.Add(centre, reach), axis=-1)


def decode_boxes(
    deltas: Value, boxes: Value, weights: Sequence[float], max_log_scale: float
) -> Value:
    leading = len(boxes.shape) - 1
    trailing = deltas.shape[leading:]
    if not all(isinstance(size, int) for size in trailing):
        raise NotImplementedError("decode_boxes exports to ONNX for a fixed number of classes")
    deltas, boxes = widen(deltas, boxes)
    shape = op.Concat(op.Shape(boxes, end=leading), ints(math.prod(trailing) // 4, 4), axis=0)
    per_class = op.Reshape(deltas, shape, allowzero=1)
    decoded = _decode(per_class, op.Unsqueeze(boxes, ints(leading)), weights, max_log_scale)
    return op.Reshape(decoded, op.Shape(deltas), allowzero=1)


def _suppress_among(
    chosen: Value, boxes: Value, scores: Value, groups: Value | None, threshold: float, most: int
) -> Value:
    """NMS of the boxes at the indices `chosen`. Gives indices into all the boxes."""
    groups = None if groups is None else op.Gather(groups, chosen)
    kept = suppress(op.Gather(boxes, chosen), op.Gather(scores, chosen), threshold, groups, most)
    return op.Gather(chosen, kept)


def nms_padded(
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    max_output: int,
    idxs: Value | None,
    score_threshold: float,
) -> Sequence[Value]:
    all_boxes = _images(boxes)
    results = []
    for image, image_scores in enumerate(_images(scores)):
        image_scores = op.Cast(image_scores, to=wide_type(scores))
        groups = None if idxs is None else as_groups(_images(idxs)[image], idxs.dtype)
        if score_threshold == -math.inf:
            kept = suppress(all_boxes[image], image_scores, iou_threshold, groups, max_output)
        else:
            chosen = true_indices(op.Greater(image_scores, like(score_threshold, image_scores)))
            kept = _suppress_among(
                chosen, all_boxes[image], image_scores, groups, iou_threshold, max_output
            )
        results.append([_pad(kept, max_output, -1), _count(kept)])
    return _stack(results)


def _clip(boxes: Value, image_size: Value) -> Value:
    limits = op.CastLike(op.Gather(image_size, ints(1, 0, 1, 0)), boxes)
    return op.Min(op.Max(boxes, like(0, boxes)), limits)


def _has_sides_of(boxes: Value, least: float) -> Value:
    return _both(op.GreaterOrEqual(_sizes(boxes), like(least, boxes)))


def _best_anchors(
    logits: Value, deltas: Value, cell_anchors: Value, stride: Sequence[int | Value], most: int
) -> tuple[Value, Value, Value]:
    """The logits, deltas and anchors of the best of one image's `[A, H, W]` logits."""
    per_cell, width = op.Shape(logits, end=1), op.Shape(logits, start=2)
    logits = op.Reshape(op.Transpose(logits, perm=[1, 2, 0]), ints(-1))
    deltas = op.Reshape(op.Transpose(deltas, perm=[1, 2, 0]), ints(-1, 4))
    nan_last = op.Where(op.IsNaN(logits), like(-math.inf, logits), logits)
    best = op.TopK(nan_last, op.Min(op.Shape(logits), ints(most)))[1]
    cell = op.Unsqueeze(op.Div(best, per_cell), ints(1))
    down, across = (ints(step) if isinstance(step, int) else step for step in stride)
    x, y = op.Mul(op.Mod(cell, width), across), op.Mul(op.Div(cell, width), down)
    shifts = op.CastLike(op.Concat(x, y, x, y, axis=1), logits)
    anchors = op.Add(op.Gather(op.CastLike(cell_anchors, logits), op.Mod(best, per_cell)), shifts)
    return op.Gather(logits, best), op.Gather(deltas, best), anchors


def _logit(probability: float) -> float:
    if not 0 < probability < 1:
        return -math.inf if probability <= 0 else math.inf
    return math.log(probability) - math.log1p(-probability)


def generate_proposals(
    objectness: Sequence[Value],
    deltas: Sequence[Value],
    cell_anchors: Sequence[Value],
    strides: Sequence[int | Value],
    image_sizes: Value,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_threshold: float,
    score_threshold: float,
    min_size: float,
    weights: Sequence[float],
    max_log_scale: float,
) -> Sequence[Value]:
    wide = wide_type(objectness[0], deltas[0])
    logit_maps, delta_maps = [*map(_images, objectness)], [*map(_images, deltas)]
    results = []
    for image, image_size in enumerate(_images(image_sizes)):
        candidates = []
        for level, cell in enumerate(cell_anchors):
            logits, changes, anchors = _best_anchors(
                op.Cast(logit_maps[level][image], to=wide),
                op.Cast(delta_maps[level][image], to=wide),
                cell,
                strides[2 * level : 2 * level + 2],
                pre_nms_top_n,
            )
            candidates.append((logits, changes, anchors, op.Expand(ints(level), op.Shape(logits))))
        logits, changes, anchors, levels = (
            op.Concat(*of_levels, axis=0) for of_levels in zip(*candidates, strict=True)
        )
        boxes = _clip(_decode(changes, anchors, weights, max_log_scale), image_size)
        is_likely = op.GreaterOrEqual(logits, like(_logit(score_threshold), logits))
        chosen = true_indices(op.And(is_likely, _has_sides_of(boxes, min_size)))
        kept = _suppress_among(chosen, boxes, logits, levels, nms_threshold, post_nms_top_n)
        found = op.Gather(boxes, kept), op.Sigmoid(op.Gather(logits, kept))
        results.append([*(_pad(one, post_nms_top_n) for one in found), _count(kept)])
    return _stack(results)


def postprocess_detections(
    scores: Value,
    deltas: Value,
    proposals: Value,
    image_sizes: Value,
    score_threshold: float,
    nms_threshold: float,
    max_detections: int,
    min_size: float,
    weights: Sequence[float],
    max_log_scale: float,
) -> Sequence[Value]:
    wide, classes = wide_type(scores, deltas, proposals), op.Shape(scores, start=2)
    results = []
    for image in zip(*map(_images, (scores, deltas, proposals, image_sizes)), strict=True):
        all_scores, all_deltas, rois, image_size = (op.Cast(one, to=wide) for one in image)
        all_scores = op.Reshape(all_scores, ints(-1))
        pairs = true_indices(op.Greater(all_scores, like(score_threshold, all_scores)))
        pairs = op.Gather(pairs, true_indices(op.Greater(op.Mod(pairs, classes), ints(0))))
        roi_indices, labels = op.Div(pairs, classes), op.Mod(pairs, classes)
        origins, pair_scores = op.Gather(rois, roi_indices), op.Gather(all_scores, pairs)
        rows = roi_indices if deltas.shape[2] == 4 else pairs
        changes = op.Gather(op.Reshape(all_deltas, ints(-1, 4)), rows)
        boxes = _clip(_decode(changes, origins, weights, max_log_scale), image_size)
        is_padding = _both(op.Equal(_sizes(origins), like(0, origins)))
        chosen = true_indices(op.And(op.Not(is_padding), _has_sides_of(boxes, min_size)))
        kept = _suppress_among(chosen, boxes, pair_scores, labels, nms_threshold, max_detections)
        results.append(
            [
                _pad(op.Gather(boxes, kept), max_detections),
                _pad(op.Gather(pair_scores, kept), max_detections),
                _pad(op.Gather(pairs, kept), max_detections, -1),
                _count(kept),
            ]
        )
    return _stack(results)


def multiscale_roi_align(
    features: Sequence[Value],
    rois: Value,
    height: int,
    width: int,
    scales: Sequence[float],
    canonical_scale: float,
    canonical_level: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Value:
    rois = op.Cast(rois, to=FLOAT)
    areas = op.Squeeze(area(_sizes(columns(rois, 1, 5))), ints(1))
    # The thresholds on the area are those of csrc/ops/multiscale_roi_align.cpp.
    finest, coarsest = (round(-math.log2(scale)) for scale in (scales[0], scales[-1]))
    used = min(len(features), coarsest - finest + 1)
    levels = op.Expand(ints(0), op.Shape(areas))
    for level in range(1, used):
        side = canonical_scale * 2 ** (finest + level - canonical_level - 1e-6)
        levels = op.Where(op.GreaterOrEqual(areas, like(side * side, areas)), ints(level), levels)

    members = [true_indices(op.Equal(levels, ints(level))) for level in range(used)]
    options = height, width, sampling_ratio, aligned, channels_last
    pooled = [
        roi_align(features[level], op.Gather(rois, members[level]), scales[level], *options)
        for level in range(used)
    ]
    places = op.TopK(op.Concat(*members, axis=0), op.Shape(areas), largest=0)[1]
    return op.Gather(op.Concat(*pooled, axis=0), places)
