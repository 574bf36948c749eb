"""The conventions for boxes that mmcv's and detectron2's kernels share, in our terms."""

import math

import numpy as np
import torch
from torch import Tensor

from rcnn_ops.integration._extension import NotServed
from rcnn_ops.ops.nms import nms


def just_below(threshold: float, dtype: torch.dtype = torch.float32) -> float:
    """What a value of `dtype` is above if, and only if, it reaches the float32 `threshold`."""
    rounded = np.float32(threshold)
    if dtype == torch.float64:
        return math.nextafter(rounded, -math.inf)
    return float(np.nextafter(rounded, np.float32(-math.inf)))


def suppress(boxes: Tensor, scores: Tensor, iou_threshold: float, fmt: str) -> Tensor:
    """NMS in the order of `torch.sort`, which is not stable, and puts NaN first."""
    if scores.shape != boxes.shape[:1]:
        raise ValueError(f"scores has shape {list(scores.shape)}, expected [{len(boxes)}]")
    order = scores.detach().sort(0, descending=True).indices
    ranked = boxes.detach().index_select(0, order)
    equal_scores = ranked.new_zeros(len(ranked))  # which our NMS takes in their order
    return order[nms(ranked, equal_scores, iou_threshold, fmt=fmt)]


def with_positive_sides(boxes: Tensor) -> Tensor:
    """Rotated boxes. To their kernels, two negative sides make a box, and one makes none."""
    centres, sides, angles = boxes.split([2, 2, 1], -1)
    return torch.cat([centres, sides * sides[..., :1].sign(), angles], -1)


def suppress_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """NMS of "cxcywhr" boxes. Their CPU kernels also suppress at the threshold; CUDA's do not."""
    if iou_threshold < 0 or (iou_threshold == 0 and boxes.is_cpu):
        raise NotServed(f"iou_threshold={iou_threshold}, at which disjoint boxes suppress others")
    if boxes.is_cpu:
        iou_threshold = just_below(iou_threshold, boxes.dtype)
    return suppress(boxes, scores, iou_threshold, "cxcywhr")
