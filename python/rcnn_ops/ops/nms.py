"""Greedy non-maximum suppression."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rcnn_ops.ops._define import Op, result_type
from rcnn_ops.ops.boxes import is_rotated

_NMS = "Tensor boxes, Tensor scores, float iou_threshold, Tensor? idxs, int? max_output"
_nms = Op(f"nms({_NMS}) -> Tensor")
_rotated_nms = Op(f"nms_rotated({_NMS}) -> Tensor")
_PADDED = (
    "Tensor boxes, Tensor scores, float iou_threshold, SymInt max_output, Tensor? idxs,"
    " float score_threshold"
)
_nms_padded = Op(f"nms_padded({_PADDED}) -> (Tensor, Tensor)")
_rotated_nms_padded = Op(f"nms_padded_rotated({_PADDED}) -> (Tensor, Tensor)")


@_nms.fake
@_rotated_nms.fake
def _fake(
    boxes: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None, max_output: int | None
) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@_nms_padded.fake
@_rotated_nms_padded.fake
def _fake_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    idxs: Tensor | None,
    score_threshold: float,
) -> tuple[Tensor, Tensor]:
    indices = boxes.new_empty((boxes.shape[0], max_output), dtype=torch.int64)
    return indices, indices.new_empty(boxes.shape[0])


@result_type
class KeptBoxes(NamedTuple):
    """The boxes that NMS keeps in each of B images, best first and padded to K."""

    indices: Tensor
    """int64 `[B, K]`, with -1 for padding."""
    counts: Tensor
    """int64 `[B]`: how many are not padding."""


def _suppress(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None,
    max_output: int | None,
    fmt: str,
) -> Tensor:
    rotated = fmt != "xyxy" and is_rotated(fmt)
    if not torch.jit.is_scripting():
        return (_rotated_nms if rotated else _nms)(boxes, scores, iou_threshold, idxs, max_output)
    if rotated:
        return torch.ops.rcnn_ops.nms_rotated(boxes, scores, iou_threshold, idxs, max_output)
    return torch.ops.rcnn_ops.nms(boxes, scores, iou_threshold, idxs, max_output)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int | None = None,
    fmt: str = "xyxy",
) -> Tensor:
    """Non-maximum suppression: drops each box that overlaps a better one too much.

    Args:
        boxes: `[N, 4]`, or `[N, 5]` if rotated.
        scores: `[N]`. Equal scores rank by index, and NaN ranks last.
        iou_threshold: a box is dropped if its IoU with a better kept box is above this.
        max_output: the work stops once this many boxes are kept.
        fmt: "xyxy", or "cxcywhr" for rotated boxes.

    Returns:
        The int64 indices of the kept boxes, best first.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]])
        >>> nms(boxes, torch.tensor([0.8, 0.9, 0.3]), 0.5)
        tensor([1, 2])
    """
    return _suppress(boxes, scores, iou_threshold, None, max_output, fmt)


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    max_output: int | None = None,
    fmt: str = "xyxy",
) -> Tensor:
    """As `nms`, but only boxes of one group suppress each other.

    Args:
        boxes: `[N, 4]`, or `[N, 5]` if rotated.
        scores: `[N]`. Equal scores rank by index, and NaN ranks last.
        idxs: `[N]` group ids, such as classes.
        iou_threshold: a box is dropped if its IoU with a better kept box is above this.
        max_output: the work stops once this many boxes are kept.
        fmt: "xyxy", or "cxcywhr" for rotated boxes.

    Returns:
        The int64 indices of the kept boxes of all groups, best first.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]])
        >>> batched_nms(boxes, torch.tensor([0.8, 0.9, 0.3]), torch.tensor([0, 1, 1]), 0.5)
        tensor([1, 0, 2])
    """
    return _suppress(boxes, scores, iou_threshold, idxs, max_output, fmt)


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    idxs: Tensor | None = None,
    score_threshold: float = -math.inf,
    fmt: str = "xyxy",
) -> KeptBoxes:
    """NMS on each image of a batch, with fixed output shapes and no wait for the device.

    Args:
        boxes: `[B, N, 4]`, or `[B, N, 5]` if rotated.
        scores: `[B, N]`.
        iou_threshold: a box is dropped if its IoU with a better kept box is above this.
        max_output: the most that an image keeps.
        idxs: `[B, N]` group ids, as for `batched_nms`.
        score_threshold: only higher scores take part. The default lets every box in.
        fmt: "xyxy", or "cxcywhr" for rotated boxes.

    Returns:
        `indices` `[B, max_output]`, best first and padded with -1, and their `counts` `[B]`.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]])
        >>> nms_padded(boxes[None], torch.tensor([[0.8, 0.9, 0.3]]), 0.5, max_output=3)
        KeptBoxes(indices=tensor([[ 1,  2, -1]]), counts=tensor([2]))
    """
    op = _rotated_nms_padded if is_rotated(fmt) else _nms_padded
    indices, counts = op(boxes, scores, iou_threshold, max_output, idxs, score_threshold)
    return KeptBoxes(indices, counts)
