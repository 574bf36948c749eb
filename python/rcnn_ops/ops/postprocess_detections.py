"""From a box head's outputs to detections."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rcnn_ops.ops import _image_sizes
from rcnn_ops.ops._define import (
    DifferentiableOp,
    Gradients,
    Op,
    computing_dtype,
    may_be_differentiated,
    result_type,
)
from rcnn_ops.ops.decode_boxes import MAX_LOG_SCALE, decode_backward_op, decode_boxes

HEAD_WEIGHTS = (10.0, 10.0, 5.0, 5.0)

_SIGNATURE = (
    "(Tensor scores, Tensor deltas, Tensor proposals, Tensor image_sizes,"
    " float score_threshold, float nms_threshold, int max_detections, float min_size,"
    " float[] weights, float max_log_scale) -> (Tensor, Tensor, Tensor, Tensor)"
)
# Gives boxes, scores, pairs and counts. A pair is `RoI * classes + class`, or -1 for padding.
_postprocess = DifferentiableOp(f"postprocess_detections{_SIGNATURE}")
# Only the gradient needs the pairs. Labels in their place save two torch ops, a fifth of a call.
_postprocess_to_labels = Op(f"postprocess_detections_to_labels{_SIGNATURE}")


@_postprocess_to_labels.fake
@_postprocess.fake
def _fake(
    scores: Tensor,
    deltas: Tensor,
    proposals: Tensor,
    image_sizes: Tensor,
    score_threshold: float,
    nms_threshold: float,
    max_detections: int,
    min_size: float,
    weights: list[float],
    max_log_scale: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    shape = (scores.shape[0], max_detections)
    boxes = scores.new_empty((*shape, 4), dtype=computing_dtype(scores, deltas, proposals))
    pairs = scores.new_empty(shape, dtype=torch.int64)
    return boxes, boxes.new_empty(shape), pairs, pairs.new_empty(scores.shape[0])


@_postprocess.save
def _save(
    ctx: Any,
    output: tuple[Tensor, Tensor, Tensor, Tensor],
    scores: Tensor,
    deltas: Tensor,
    proposals: Tensor,
    image_sizes: Tensor,
    score_threshold: float,
    nms_threshold: float,
    max_detections: int,
    min_size: float,
    weights: list[float],
    max_log_scale: float,
) -> None:
    boxes, _, pairs, _ = output
    # A copy, because callers go on to scale or shift their boxes in place.
    ctx.save_for_backward(deltas, proposals, boxes.clone(), pairs)
    ctx.classes, ctx.weights, ctx.max_log_scale = scores.shape[2], weights, max_log_scale


def _gather_pairs(rows: Tensor, pairs: Tensor, classes: int) -> Tensor:
    """Each pair's four numbers `[B, K, 4]`, from `[B, R, 4 * C]` or `[B, R, 4]`; 0 for padding."""
    indices = pairs // classes if rows.shape[2] == 4 else pairs
    indices = indices.clamp(min=0)[..., None].expand(-1, -1, 4)
    picked = rows.unflatten(2, (-1, 4)).flatten(1, 2).gather(1, indices)
    return picked.where(pairs[..., None] >= 0, 0)


def _scatter_pairs(values: Tensor, pairs: Tensor, rois: int, classes: int) -> Tensor:
    """Puts `values` `[B, K, N]` at their pairs in zeros `[B, R, C, N]`, and drops the padding."""
    # No two detections share a pair, so no GPU adds up numbers in an order of its own.
    images, _, width = values.shape
    indices = pairs.clamp(min=0)[..., None].expand(-1, -1, width)
    zeros = values.new_zeros((images, rois * classes, width))
    placed = zeros.scatter_add(1, indices, values.where(pairs[..., None] >= 0, 0))
    return placed.unflatten(1, (rois, classes))


@_postprocess.backward
def _backward(
    ctx: Any, grad_boxes: Tensor, grad_scores: Tensor, grad_pairs: Tensor, grad_counts: Tensor
) -> Gradients:
    deltas, proposals, boxes, pairs = ctx.saved_tensors
    (images, rois, _), classes = proposals.shape, ctx.classes
    if rois == 0 or classes == 0:
        no_scores = boxes.new_zeros((images, rois, classes))
        return no_scores, torch.zeros_like(deltas), torch.zeros_like(proposals), None

    decoding = (
        _gather_pairs(deltas, pairs, classes).to(boxes.dtype),
        _gather_pairs(proposals, pairs, classes),
        ctx.weights,
        ctx.max_log_scale,
    )
    unclipped = decode_boxes(*decoding) == boxes
    grad_deltas, grad_proposals = decode_backward_op(grad_boxes.where(unclipped, 0), *decoding)
    grad_deltas = _scatter_pairs(grad_deltas, pairs, rois, classes)
    return (
        _scatter_pairs(grad_scores[..., None], pairs, rois, classes).squeeze(3),
        grad_deltas.sum(2) if deltas.shape[2] == 4 else grad_deltas.flatten(2),
        _scatter_pairs(grad_proposals, pairs, rois, classes).sum(2),
        None,
    )


@result_type
class Detections(NamedTuple):
    """Each of B images' detections, best first and padded with zeros to K."""

    boxes: Tensor
    """`[B, K, 4]`."""
    scores: Tensor
    """`[B, K]`."""
    labels: Tensor
    """int64 `[B, K]`."""
    counts: Tensor
    """int64 `[B]`: how many are not padding."""


def postprocess_detections(
    scores: Tensor,
    deltas: Tensor,
    proposals: Tensor,
    image_sizes: _image_sizes.ImageSizes,
    score_threshold: float = 0.05,
    nms_threshold: float = 0.5,
    max_detections: int = 100,
    min_size: float = 1e-2,
    weights: Sequence[float] = HEAD_WEIGHTS,
    max_log_scale: float = MAX_LOG_SCALE,
) -> Detections:
    """Keeps scores above the threshold, decodes and clips their boxes, and runs NMS per class.

    Args:
        scores: `[B, R, C]`, such as a softmax. Class 0 is the background, and is never detected.
        deltas: `[B, R, 4 * C]`, or `[B, R, 4]` for all classes.
        proposals: `[B, R, 4]`. A box of no width and no height is padding.
        image_sizes: each image's `(height, width)`, as pairs or a `[B, 2]` tensor.
        score_threshold: only higher scores are detected.
        nms_threshold: the IoU above which the better of two boxes of one class drops the other.
        max_detections: the most that an image keeps.
        min_size: the least side of a detection.
        weights, max_log_scale: as for `decode_boxes`.

    Returns:
        `boxes` `[B, max_detections, 4]`, `scores` and int64 `labels` `[B, max_detections]`, best
        first and padded with zeros, and their `counts` `[B]`. Boxes and scores are differentiable.

    Example:
        >>> proposals = torch.tensor([[[0.0, 0, 10, 10], [1, 0, 11, 10]]])
        >>> scores = torch.tensor([[[0.1, 0.9, 0.0], [0.2, 0.5, 0.3]]])
        >>> found = postprocess_detections(scores, torch.zeros(1, 2, 12), proposals, [(20, 20)])
        >>> found.labels[0, : found.counts[0]], found.scores[0, : found.counts[0]]
        (tensor([1, 2]), tensor([0.9000, 0.3000]))
    """
    arguments = (
        scores,
        deltas,
        proposals,
        _image_sizes.as_tensor(image_sizes, scores.device),
        score_threshold,
        nms_threshold,
        max_detections,
        min_size,
        weights,
        max_log_scale,
    )
    if not may_be_differentiated(scores, deltas, proposals):
        return Detections(*_postprocess_to_labels(*arguments))
    boxes, kept_scores, pairs, counts = _postprocess(*arguments)
    labels = pairs.clamp(min=0) % max(scores.shape[2], 1)
    return Detections(boxes, kept_scores, labels, counts)
