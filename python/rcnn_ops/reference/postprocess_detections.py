from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops.reference._detections import best_of_image
from rcnn_ops.reference._precision import widen
from rcnn_ops.reference.decode_boxes import decode_boxes


def postprocess_detections(
    scores: Tensor,
    deltas: Tensor,
    proposals: Tensor,
    image_sizes: Sequence[Sequence[int]],
    score_threshold: float = 0.05,
    nms_threshold: float = 0.5,
    max_detections: int = 100,
    min_size: float = 1e-2,
    weights: Sequence[float] = (10, 10, 5, 5),
) -> tuple[Tensor, ...]:
    scores, deltas, proposals = widen(scores, deltas, proposals)
    rois, classes = scores.shape[1:]
    labels = torch.arange(classes).expand(rois, classes)
    results = []
    for own, changes, origins, size in zip(scores, deltas, proposals, image_sizes, strict=True):
        boxes = decode_boxes(changes, origins, weights, image_size=size).unflatten(1, (-1, 4))
        is_padding = (origins[:, 2:] == origins[:, :2]).all(1, keepdim=True)
        passes = (own > score_threshold) & (labels > 0) & ~is_padding
        boxes, own, groups, passes = (
            one.flatten(0, 1) for one in (boxes.expand(rois, classes, 4), own, labels, passes)
        )
        results.append(
            best_of_image(boxes, own, groups, passes, min_size, nms_threshold, max_detections)
        )
    return tuple(map(torch.stack, zip(*results, strict=True)))
