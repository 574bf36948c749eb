import math

import torch
from torch import Tensor

from rcnn_ops.reference._precision import widen
from rcnn_ops.reference.box_iou import paired_box_iou, widen_boxes


def ranking(scores: Tensor) -> list[int]:
    """Indices from the highest score to the lowest, ties by index, NaN last."""
    values = scores.tolist()
    return sorted(
        range(len(values)), key=lambda i: (1, 0) if math.isnan(values[i]) else (0, -values[i])
    )


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    max_output: int | None = None,
    fmt: str = "xyxy",
) -> Tensor:
    (boxes,) = widen_boxes(boxes)
    kept = []
    waiting = torch.tensor(ranking(scores), dtype=torch.int64)
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept.append(int(best))
        suppressed = paired_box_iou(boxes[best], boxes[waiting], fmt=fmt) > iou_threshold
        if idxs is not None:
            suppressed &= idxs[waiting] == idxs[best]
        waiting = waiting[~suppressed]
    return torch.tensor(kept[:max_output], dtype=torch.int64)


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    idxs: Tensor | None = None,
    score_threshold: float = -math.inf,
    fmt: str = "xyxy",
) -> tuple[Tensor, Tensor]:
    indices = torch.full((len(boxes), max_output), -1)
    for image, own in enumerate(widen(scores)[0]):
        (chosen,) = torch.where((own > score_threshold) | (score_threshold == -math.inf))
        groups = None if idxs is None else idxs[image, chosen]
        kept = nms(boxes[image, chosen], own[chosen], iou_threshold, groups, max_output, fmt)
        indices[image, : len(kept)] = chosen[kept]
    return indices, (indices >= 0).sum(1)
