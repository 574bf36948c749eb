"""NMS and IoU, with the arguments and results of the functions in `mmcv._ext`."""

import torch
from torch import Tensor

from rcnn_ops.integration._extension import NotServed, require_kernels_for
from rcnn_ops.integration._peer_boxes import (
    just_below,
    suppress,
    suppress_rotated,
    with_positive_sides,
)
from rcnn_ops.ops.box_iou import box_iou, paired_box_iou
from rcnn_ops.ops.boxes import at_least_float32
from rcnn_ops.ops.nms import nms as greedy_nms
from rcnn_ops.ops.soft_nms import soft_nms as decaying_nms

_NAIVE, _LINEAR, _GAUSSIAN = range(3)
_KINDS = ("iou", "iof")


def _require_floats(*all_boxes: Tensor) -> None:
    for boxes in all_boxes:
        require_kernels_for(boxes)
        if not boxes.is_floating_point():
            raise NotServed(f"boxes of {boxes.dtype}")


def _require_float32(values: Tensor, name: str) -> None:
    """mmcv's NMS takes nothing else. In half precision, `batched_nms` would round the boxes."""
    require_kernels_for(values)
    if values.dtype != torch.float32:
        raise NotServed(f"{name} of {values.dtype} (mmcv's kernel also needs float32)")


def _from_pixels(boxes: Tensor, offset: int) -> Tensor:
    """With an offset of 1, a box includes the pixel at (x2, y2)."""
    if offset == 0:
        return boxes
    starts, ends = at_least_float32(boxes).split([2, 2], -1)
    return torch.cat([starts, ends + offset], -1)


def from_clockwise_radians(boxes: Tensor) -> Tensor:
    """mmcv's rotated boxes `[..., 5]` as "cxcywhr"."""
    _require_floats(boxes)
    upright, angles = at_least_float32(boxes).split([4, 1], -1)
    return with_positive_sides(torch.cat([upright, -angles.rad2deg()], -1))


def _rotated(boxes: Tensor) -> Tensor:
    """mmcv's CPU kernels skip further columns, and mmrotate's metric passes the scores there."""
    return from_clockwise_radians(boxes.detach()[:, :5] if boxes.is_cpu else boxes.detach())


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    if boxes.numel() == 0:
        return boxes.new_empty(0, dtype=torch.int64)
    _require_float32(boxes, "boxes")
    if not iou_threshold >= 0:
        raise NotServed(f"iou_threshold={iou_threshold}")
    return suppress(_from_pixels(boxes, offset), scores, iou_threshold, "xyxy")


def _decay(
    boxes: Tensor, scores: Tensor, iou_threshold: float, sigma: float, min_score: float, method: int
) -> tuple[Tensor, Tensor]:
    """The indices and scores that stay positive. Both of mmcv's thresholds are inclusive."""
    threshold, floor = max(just_below(iou_threshold), 0.0), max(just_below(min_score), 0.0)
    if method == _NAIVE:
        if iou_threshold <= 0:
            raise NotServed(f"method='naive' with iou_threshold={iou_threshold}")
        kept = greedy_nms(boxes, scores, threshold)
        kept = kept[scores[kept] > floor]
        return kept, scores[kept]
    if method == _LINEAR:  # which has no use for sigma, so mmcv takes any
        return decaying_nms(boxes, scores, threshold, 1.0, floor, "linear")
    return decaying_nms(boxes, scores, threshold, sigma, floor, "gaussian")


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Returns the kept indices, and writes those boxes and their scores to the top of `dets`."""
    if boxes.numel() == 0:
        return boxes.new_empty(0, dtype=torch.int64)
    _require_float32(boxes, "boxes")
    _require_float32(scores, "scores")
    boxes, scores = boxes.detach(), scores.detach()
    least = float(scores.min())
    if not least >= 0 or min_score < 0:
        raise NotServed(f"scores that are negative or NaN (least {least}, min_score={min_score})")
    kept, kept_scores = _decay(
        _from_pixels(boxes, offset), scores, iou_threshold, sigma, min_score, method
    )
    if min_score == 0:  # then mmcv also keeps the boxes whose scores have fallen to 0
        is_spent = torch.ones_like(scores, dtype=torch.bool).index_fill_(0, kept, False)
        spent = is_spent.nonzero()[:, 0]
        kept = torch.cat([kept, spent])
        kept_scores = torch.cat([kept_scores, scores.new_zeros(len(spent))])
    elif len(kept) == 0:  # mmcv keeps the best box, whatever its score
        kept_scores, kept = scores.max(0, keepdim=True)
    dets[: len(kept)] = torch.cat([boxes[kept], kept_scores[:, None]], 1)
    return kept


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    """mmcv's CPU and CUDA kernels both ignore the labels, which `dets` has as a last column."""
    boxes = dets[:, :-1] if multi_label else dets
    return suppress_rotated(_rotated(boxes), scores, iou_threshold)


def _overlaps(boxes1: Tensor, boxes2: Tensor, mode: int, aligned: bool, fmt: str) -> Tensor:
    kind = _KINDS[mode]
    if aligned:
        return paired_box_iou(boxes1, boxes2, kind, fmt)
    if kind == "iou":
        return box_iou(boxes1, boxes2, fmt)
    return paired_box_iou(boxes1[:, None], boxes2, kind, fmt)


def bbox_overlaps(
    bboxes1: Tensor, bboxes2: Tensor, ious: Tensor, mode: int, aligned: bool, offset: int
) -> None:
    _require_floats(bboxes1, bboxes2)
    boxes1, boxes2 = _from_pixels(bboxes1, offset), _from_pixels(bboxes2, offset)
    overlaps = _overlaps(boxes1, boxes2, mode, aligned, "xyxy")
    ious.copy_(overlaps if ious.is_cpu else overlaps.detach())  # mmcv's has a gradient on the CPU


def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    if ious.numel() == 0:
        return
    overlaps = _overlaps(_rotated(boxes1), _rotated(boxes2), mode_flag, aligned, "cxcywhr")
    ious.copy_(overlaps.flatten())
