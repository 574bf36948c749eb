import torch
from torch import Tensor

from rcnn_ops.reference.nms import nms


def best_of_image(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor,
    passes: Tensor,
    min_size: float,
    nms_threshold: float,
    count: int,
) -> list[Tensor]:
    """Boxes, scores and groups after the size filter and NMS, padded to `count`; their number."""
    (chosen,) = torch.where(passes & (boxes[:, 2:] - boxes[:, :2] >= min_size).all(1))
    kept = chosen[nms(boxes[chosen], scores[chosen], nms_threshold, groups[chosen], count)]
    padded = [
        torch.cat([values[kept], values.new_zeros(count - len(kept), *values.shape[1:])])
        for values in (boxes, scores, groups)
    ]
    return [*padded, torch.tensor(len(kept))]
