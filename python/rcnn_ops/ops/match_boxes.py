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
    """For each box, the ground-truth box that it overlaps most. No IoU matrix is stored.

    Args:
        gt_boxes: `[G, 4]`, or `[G, 5]` if rotated.
        boxes: `[N, 4]` or `[N, 5]`, such as anchors.
        high_threshold: the least IoU of a match.
        low_threshold: a box whose best IoU is below this is background.
        allow_low_quality_matches: whether the boxes that overlap some ground truth most keep their
            match whatever the IoU, as long as it is not 0.
        fmt: "xyxy", or "cxcywhr" for rotated boxes.

    Returns:
        int64 `[N]`: an index into `gt_boxes`, -1 for background, or -2 for a box between the two
        thresholds, which is to be ignored.

    Example:
        >>> anchors = torch.tensor([[0.0, 0, 10, 9], [0, 0, 10, 5], [0, 0, 10, 1]])
        >>> match_boxes(torch.tensor([[0.0, 0, 10, 10]]), anchors, 0.7, 0.3)
        tensor([ 0, -2, -1])
    """
    op = _match_rotated_boxes if is_rotated(fmt) else _match_boxes
    return op(gt_boxes, boxes, high_threshold, low_threshold, allow_low_quality_matches)
