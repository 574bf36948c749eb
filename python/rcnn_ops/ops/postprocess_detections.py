"""From a box head's outputs to detections."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rcnn_ops.ops import _image_sizes
from rcnn_ops.ops._define import computing_dtype, define, may_be_differentiated
from rcnn_ops.ops.decode_boxes import MAX_LOG_SCALE, decode_boxes

HEAD_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


def _fake(scores: Tensor, deltas: Tensor, proposals: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    shape, dtype = (scores.shape[0], rest[3]), computing_dtype(scores, deltas, proposals)
    boxes, pairs = (
        scores.new_empty((*shape, 4), dtype=dtype),
        scores.new_empty(shape, dtype=torch.int64),
    )
    return boxes, boxes.new_empty(shape), pairs, pairs.new_empty(shape[0])


_postprocess = define(
    "postprocess_detections(Tensor scores, Tensor deltas, Tensor proposals, Tensor image_sizes,"
    " float score_threshold, float nms_threshold, int max_detections, float min_size,"
    " float[] weights, float max_log_scale) -> (Tensor, Tensor, Tensor, Tensor)",
    _fake,
)


def _pick(rows: Tensor, classes: int, pairs: Tensor) -> Tensor:
    """From `[B, R, 4 * C]` or `[B, R, 4]`, the four numbers of each RoI and class in `pairs`."""
    # No row is picked twice, or a GPU would add up its gradient in no fixed order.
    per_pair = rows.unflatten(2, (-1, 4)).expand(-1, -1, classes, -1).flatten(1, 2)
    return per_pair.gather(1, pairs[..., None].expand(-1, -1, 4))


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
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Keeps scores above the threshold, decodes and clips their boxes, and runs NMS per class.

    Args:
        scores: `[B, R, C]`, such as a softmax. Class 0 is the background, and is never detected.
        deltas: `[B, R, 4 * C]`, or `[B, R, 4]` for all classes.
        proposals: `[B, R, 4]`. A box of no width and no height is padding.
        image_sizes: each image's `(height, width)`, as pairs or a `[B, 2]` tensor.
        min_size: the least side of a detection.

    Returns:
        Boxes `[B, max_detections, 4]`, scores and int64 labels `[B, max_detections]`, best first
        and padded with zeros, and their counts `[B]`. Boxes and scores are differentiable.
    """
    sizes = _image_sizes.as_tensor(image_sizes, scores.device)
    boxes, kept_scores, pairs, counts = _postprocess(
        *(scores, deltas, proposals, sizes, score_threshold, nms_threshold, max_detections),
        *(min_size, weights, max_log_scale),
    )
    classes, found, pairs = max(scores.shape[2], 1), pairs, pairs.clamp(min=0)
    if may_be_differentiated(scores, deltas, proposals) and scores.numel():
        # The same values again, but gathered where autograd sees it.
        present = found >= 0
        kept_scores = scores.flatten(1).gather(1, pairs).to(boxes.dtype).where(present, 0)
        own = _pick(deltas, classes, pairs).to(boxes.dtype).where(present[..., None], 0)
        origins = _pick(proposals, classes, pairs).where(present[..., None], 0)
        limits = sizes.flip(1).repeat(1, 2)[:, None].to(boxes.dtype)
        boxes = decode_boxes(own, origins, weights, max_log_scale).clamp(min=0).minimum(limits)
    return boxes, kept_scores, pairs % classes, counts
