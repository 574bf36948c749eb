import itertools
from typing import Any

import torch
from torch import Tensor

from rcnn_ops.reference.nms import ranking


def masks_to_boxes(masks: Tensor) -> Tensor:
    boxes = torch.zeros(len(masks), 4)
    for box, mask in zip(boxes, masks, strict=True):
        ys, xs = torch.where(mask != 0)
        if len(xs):
            box.copy_(torch.stack([xs.min(), ys.min(), xs.max(), ys.max()]))
    return boxes


def mask_iou(masks1: Tensor, masks2: Tensor) -> Tensor:
    first, second = ((masks != 0).flatten(1).double() for masks in (masks1, masks2))
    common = first @ second.T
    union = first.sum(1)[:, None] + second.sum(1) - common
    return (common / union.clamp(min=1)).float()


def mask_nms(
    masks: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None = None
) -> Tensor:
    suppresses = mask_iou(masks, masks) > iou_threshold
    if idxs is not None:
        suppresses &= idxs[:, None] == idxs
    kept: list[int] = []
    for index in ranking(scores):
        if not suppresses[index, kept].any():
            kept.append(index)
    return torch.tensor(kept, dtype=torch.int64)


def _spell(number: int) -> bytes:
    """The fewest five-bit digits of two's complement, lowest first; all but the last add 32."""
    digits = next(n for n in itertools.count(1) if -(32**n) <= 2 * number < 32**n)
    return bytes(48 + number // 32**i % 32 + 32 * (i < digits - 1) for i in range(digits))


def encode_masks(masks: Tensor) -> list[dict[str, Any]]:
    encoded = []
    for mask in masks != 0:
        by_columns = torch.cat([torch.tensor([False]), mask.T.flatten()])
        runs = by_columns.unique_consecutive(return_counts=True)[1].tolist()
        runs[0] -= 1  # the first run is of zeros, even if there are none
        numbers = [run - runs[i - 2] if i > 2 else run for i, run in enumerate(runs)]
        encoded.append({"size": list(mask.shape), "counts": b"".join(map(_spell, numbers))})
    return encoded
