"""From the head of a one-stage detector, such as RetinaNet, FCOS or SSD, to detections."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops.ops import _image_sizes
from rcnn_ops.ops._define import OpLackingGradient, computing_dtype
from rcnn_ops.ops.decode_boxes import MAX_LOG_SCALE, UNIT_WEIGHTS
from rcnn_ops.ops.postprocess_detections import Detections

# Gives boxes, scores, labels and counts. `centerness` may be empty.
_postprocess = OpLackingGradient(
    "postprocess_one_stage(Tensor[] scores, Tensor[] centerness, Tensor[] deltas, Tensor[] anchors,"
    " Tensor image_sizes, bool scores_are_softmax, bool deltas_are_distances,"
    " float score_threshold, float nms_threshold, int max_detections, int pre_nms_top_n,"
    " float[] weights, float max_log_scale) -> (Tensor, Tensor, Tensor, Tensor)",
    refused="derivatives of postprocess_one_stage",
)


@_postprocess.fake
def _fake(
    scores: list[Tensor],
    centerness: list[Tensor],
    deltas: list[Tensor],
    anchors: list[Tensor],
    image_sizes: Tensor,
    scores_are_softmax: bool,
    deltas_are_distances: bool,
    score_threshold: float,
    nms_threshold: float,
    max_detections: int,
    pre_nms_top_n: int,
    weights: list[float],
    max_log_scale: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    images = scores[0].shape[0]
    dtype = computing_dtype(scores[0], deltas[0])
    boxes = scores[0].new_empty((images, max_detections, 4), dtype=dtype)
    labels = boxes.new_empty((images, max_detections), dtype=torch.int64)
    return boxes, boxes.new_empty(labels.shape), labels, labels.new_empty(images)


def _levels(name: str, tensors: Tensor | Sequence[Tensor]) -> list[Tensor]:
    if isinstance(tensors, Tensor):
        return [tensors]
    if len(tensors) == 0:
        raise RuntimeError(f"{name} is empty, expected one tensor per level")
    return list(tensors)


def postprocess_one_stage(
    logits: Tensor | Sequence[Tensor],
    deltas: Tensor | Sequence[Tensor],
    anchors: Tensor | Sequence[Tensor],
    image_sizes: _image_sizes.ImageSizes,
    score_threshold: float = 0.05,
    nms_threshold: float = 0.5,
    max_detections: int = 100,
    pre_nms_top_n: int = 1000,
    activation: str = "sigmoid",
    centerness: Tensor | Sequence[Tensor] | None = None,
    coding: str = "deltas",
    weights: Sequence[float] = UNIT_WEIGHTS,
    max_log_scale: float = MAX_LOG_SCALE,
) -> Detections:
    """Takes each level's best scores, decodes and clips those boxes, and runs NMS per class.

    `logits`, `deltas`, `anchors` and `centerness` have a tensor for each level, with that level's
    `A` anchors. A tensor on its own is one level.

    Args:
        logits: `[B, A, C]`.
        deltas: `[B, A, 4]`.
        anchors: `[A, 4]`, for all images.
        image_sizes: each image's `(height, width)`, as pairs or a `[B, 2]` tensor.
        score_threshold: only higher scores are detected.
        nms_threshold: the IoU above which the better of two boxes of one class drops the other.
        max_detections: the most that an image keeps.
        pre_nms_top_n: the scores taken from each level or, with the softmax, from each class in it.
        activation: "sigmoid", as in RetinaNet and FCOS. Or "softmax", as in SSD, where class 0 is
            the background and is never detected.
        centerness: logits `[B, A, 1]`, as in FCOS. A score is then the square root of the product
            of the two sigmoids.
        coding: "deltas", as for `decode_boxes`. Or "distances", as in FCOS: from an anchor's centre
            to the left, top, right and bottom sides, in units of its width and height.
        weights, max_log_scale: as for `decode_boxes`. The weights divide distances too.

    Returns:
        `boxes` `[B, max_detections, 4]`, `scores` and int64 `labels` `[B, max_detections]`, best
        first and padded with zeros, and their `counts` `[B]`. They have no derivative.

    Example:
        >>> anchors = torch.tensor([[0, 0, 10, 10], [1, 0, 11, 10]])
        >>> logits = torch.tensor([[[2.0, -9.0], [1.0, 0.0]]])
        >>> found = postprocess_one_stage(logits, torch.zeros(1, 2, 4), anchors, [(20, 20)])
        >>> found.labels[0, : found.counts[0]]
        tensor([0, 1])
    """
    if activation not in ("sigmoid", "softmax"):
        raise ValueError(f"activation is {activation!r}, expected 'sigmoid' or 'softmax'")
    if coding not in ("deltas", "distances"):
        raise ValueError(f"coding is {coding!r}, expected 'deltas' or 'distances'")
    scores = _levels("logits", logits)
    if activation == "softmax":
        scores = [level.softmax(-1, dtype=computing_dtype(level)) for level in scores]
    boxes, kept_scores, labels, counts = _postprocess(
        scores,
        [] if centerness is None else _levels("centerness", centerness),
        _levels("deltas", deltas),
        _levels("anchors", anchors),
        _image_sizes.as_tensor(image_sizes, scores[0].device),
        activation == "softmax",
        coding == "distances",
        score_threshold,
        nms_threshold,
        max_detections,
        pre_nms_top_n,
        weights,
        max_log_scale,
    )
    return Detections(boxes, kept_scores, labels, counts)
