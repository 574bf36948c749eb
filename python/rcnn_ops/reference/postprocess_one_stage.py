import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops.reference._detections import best_of_image
from rcnn_ops.reference._precision import widen
from rcnn_ops.reference.decode_boxes import decode_boxes


def _decode(
    deltas: Tensor, anchors: Tensor, size: Sequence[int], coding: str, weights: Sequence[float]
) -> Tensor:
    if coding == "deltas":
        return decode_boxes(deltas, anchors, weights, image_size=size)
    centres, sides = (anchors[:, :2] + anchors[:, 2:]) / 2, anchors[:, 2:] - anchors[:, :2]
    distances = deltas / deltas.new_tensor(weights) * sides.repeat(1, 2)
    boxes = torch.cat([centres - distances[:, :2], centres + distances[:, 2:]], 1)
    return boxes.clamp(min=0).minimum(boxes.new_tensor([size[1], size[0]] * 2))


def postprocess_one_stage(
    logits: Sequence[Tensor],
    deltas: Sequence[Tensor],
    anchors: Sequence[Tensor],
    image_sizes: Sequence[Sequence[int]],
    score_threshold: float = 0.05,
    nms_threshold: float = 0.5,
    max_detections: int = 100,
    pre_nms_top_n: int = 1000,
    activation: str = "sigmoid",
    centerness: Sequence[Tensor] | None = None,
    coding: str = "deltas",
    weights: Sequence[float] = (1, 1, 1, 1),
) -> tuple[Tensor, ...]:
    classes = logits[0].shape[2]
    # The classes whose scores are ranked together.
    contests = [[c] for c in range(1, classes)] if activation == "softmax" else [[*range(classes)]]
    results = []
    for image, size in enumerate(image_sizes):
        candidates = []
        for labels in map(torch.tensor, contests):
            for level, origins in enumerate(anchors):
                own, changes = widen(logits[level][image], deltas[level][image])
                scores = own.softmax(1) if activation == "softmax" else own.sigmoid()
                if centerness is not None:
                    scores = (scores * centerness[level][image].to(own.dtype).sigmoid()).sqrt()
                scores = scores[:, labels].flatten()
                (passing,) = torch.where(scores > score_threshold)
                order = scores[passing].argsort(descending=True, stable=True)
                best = passing[order[:pre_nms_top_n]]
                rows = best // len(labels)
                boxes = _decode(changes[rows], origins[rows].to(own.dtype), size, coding, weights)
                candidates.append((boxes, scores[best], labels[best % len(labels)]))
        boxes, scores, groups = map(torch.cat, zip(*candidates, strict=True))
        passes = torch.ones_like(scores, dtype=torch.bool)
        results.append(
            best_of_image(boxes, scores, groups, passes, -math.inf, nms_threshold, max_detections)
        )
    return tuple(map(torch.stack, zip(*results, strict=True)))
