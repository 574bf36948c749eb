import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops.reference._detections import best_of_image
from rcnn_ops.reference.decode_boxes import decode_boxes
from rcnn_ops.reference.nms import ranking


def generate_proposals(
    objectness: Sequence[Tensor],
    deltas: Sequence[Tensor],
    cell_anchors: Sequence[Tensor],
    strides: Sequence[tuple[int, int]],
    image_sizes: Sequence[Sequence[int]],
    pre_nms_top_n: int = 1000,
    post_nms_top_n: int = 1000,
    nms_threshold: float = 0.7,
    score_threshold: float = 0.0,
    min_size: float = 1e-3,
) -> tuple[Tensor, Tensor, Tensor]:
    results = []
    for image, size in enumerate(image_sizes):
        candidates = []
        for level, (down, across) in enumerate(strides):
            cells = itertools.product(*map(range, objectness[level].shape[2:]))
            shifts = torch.tensor([[x * across, y * down] * 2 for y, x in cells]).view(-1, 1, 4)
            anchors = (shifts + cell_anchors[level]).view(-1, 4)
            logits = objectness[level][image].permute(1, 2, 0).flatten()
            own = deltas[level][image].permute(1, 2, 0).reshape(-1, 4)
            best = torch.tensor(ranking(logits)[:pre_nms_top_n], dtype=torch.int64)
            boxes = decode_boxes(own[best], anchors[best], image_size=size)
            candidates.append((boxes, logits[best].to(boxes), torch.full_like(best, level)))
        boxes, logits, levels = map(torch.cat, zip(*candidates, strict=True))
        passes = logits.double().sigmoid() >= score_threshold
        boxes, logits, _, count = best_of_image(
            boxes, logits, levels, passes, min_size, nms_threshold, post_nms_top_n
        )
        results.append((boxes, logits.sigmoid() * (torch.arange(post_nms_top_n) < count), count))
    boxes, scores, counts = map(torch.stack, zip(*results, strict=True))
    return boxes, scores, counts
