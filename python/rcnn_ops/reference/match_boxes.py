import torch
from torch import Tensor

from rcnn_ops.reference.box_iou import box_iou, widen_boxes


def labels_from_iou(
    iou: Tensor, high_threshold: float, low_threshold: float, allow_low_quality_matches: bool
) -> Tensor:
    best, index = iou.max(0)
    matches = torch.where(best < low_threshold, -1, torch.where(best < high_threshold, -2, index))
    is_best_of_some_truth = ((iou == iou.amax(1, keepdim=True)) & (iou > 0)).any(0)
    return torch.where(is_best_of_some_truth & allow_low_quality_matches, index, matches)


def match_boxes(
    gt_boxes: Tensor,
    boxes: Tensor,
    high_threshold: float,
    low_threshold: float,
    allow_low_quality_matches: bool = False,
    fmt: str = "xyxy",
) -> Tensor:
    if len(gt_boxes) == 0 or len(boxes) == 0:
        return torch.full((len(boxes),), -1)
    gt_boxes, boxes = widen_boxes(gt_boxes, boxes)
    iou = box_iou(gt_boxes, boxes, fmt=fmt)
    return labels_from_iou(iou, high_threshold, low_threshold, allow_low_quality_matches)
