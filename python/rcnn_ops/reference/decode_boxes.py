import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops.reference._precision import exponential, widen


def decode_boxes(
    deltas: Tensor,
    boxes: Tensor,
    weights: Sequence[float] = (1, 1, 1, 1),
    max_log_scale: float = math.log(1000 / 16),
    image_size: Sequence[float] | None = None,
) -> Tensor:
    deltas, boxes = widen(deltas, boxes)
    per_class = deltas.flatten(boxes.dim() - 1).unflatten(-1, (-1, 4)) / deltas.new_tensor(weights)
    size = boxes[..., None, 2:] - boxes[..., None, :2]
    centre = per_class[..., :2] * size + (boxes[..., None, :2] + size / 2)
    growth = exponential(per_class[..., 2:].clamp(max=max_log_scale))
    decoded = torch.cat([centre - growth * size / 2, centre + growth * size / 2], -1)
    if image_size is not None:
        height, width = image_size
        decoded = decoded.clamp(min=0).minimum(decoded.new_tensor([width, height, width, height]))
    return decoded.reshape(deltas.shape)
