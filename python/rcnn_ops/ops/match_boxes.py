"""Assigns ground truth to anchors or proposals."""

import torch
from torch import Tensor

from rcnn_ops.ops._define import Op
from rcnn_ops.ops.boxes import is_rotated

BACKGROUND = -1
IGNORED = -2

_ARGUMENTS = (
    "Tensor gt_boxes, Tensor boxes, float high_threshold, float low_threshold,"
    " bool allow_low_quality_matches"
)
_match_boxes = Op(f"match_boxes({_ARGUMENTS}) -> Tensor")
_match_rotated_boxes = Op(f"match_boxes_rotated({_ARGUMENTS}) -> Tensor")


@_match_rotated_boxes.fake
@_match_boxes.fake
def _fake(
    gt_boxes: Tensor,
    boxes: Tensor,
    high_threshold: float,
    low_threshold: float,
    allow_low_quality_matches: bool,
) -> Tensor:
    return boxes.new_empty(boxes.shape[0], dtype=torch.int64)


def match_boxes(
    gt_boxes: Tensor,
    boxes: Tensor,
    high_threshold: float,
    low_threshold: float,
    allow_low_quality_matches: bool = False,
    fmt: str = "xyxy",
) -> Tensor:
    """For each of `boxes` `[N, 4]`, the index of its best of `gt_boxes` `[G, 4]`, by IoU.

    The result is int64 `[N]`. It is -1 (background) where that IoU is below `low_threshold`, and -2
    (ignored) where it is below `high_threshold`. With `allow_low_quality_matches`, the boxes that
    overlap some ground truth most keep their index whatever the IoU, as long as it is not 0.
    The IoU matrix is never stored. If `fmt` is "cxcywhr", the boxes are rotated and have 5 columns.
    """
    op = _match_rotated_boxes if is_rotated(fmt) else _match_boxes
    return op(gt_boxes, boxes, high_threshold, low_threshold, allow_low_quality_matches)
