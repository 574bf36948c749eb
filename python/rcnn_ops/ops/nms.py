"""Greedy non-maximum suppression."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rcnn_ops.ops._define import Op, result_type

_nms = Op(
    "nms(Tensor boxes, Tensor scores, float iou_threshold, Tensor? idxs, int? max_output) -> Tensor"
)
_nms_padded = Op(
    "nms_padded(Tensor boxes, Tensor scores, float iou_threshold, SymInt max_output, Tensor? idxs,"
    " float score_threshold) -> (Tensor, Tensor)"
)


@_nms.fake
def _fake(
    boxes: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None, max_output: int | None
) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@_nms_padded.fake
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


def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, max_output: int | None = None
) -> Tensor:
    """The int64 indices of the boxes `[N, 4]` that survive NMS, best of `scores` `[N]` first.

    A box is dropped if its IoU with a better kept box is above `iou_threshold`. Equal scores rank
    by index, and NaN ranks last. The work stops once `max_output` boxes are kept.
    """
    if not torch.jit.is_scripting():
        return _nms(boxes, scores, iou_threshold, None, max_output)
    return torch.ops.rcnn_ops.nms(boxes, scores, iou_threshold, None, max_output)


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    max_output: int | None = None,
) -> Tensor:
    """As `nms`, but only boxes with the same id in `idxs` `[N]` suppress each other."""
    if not torch.jit.is_scripting():
        return _nms(boxes, scores, iou_threshold, idxs, max_output)
    return torch.ops.rcnn_ops.nms(boxes, scores, iou_threshold, idxs, max_output)


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    idxs: Tensor | None = None,
    score_threshold: float = -math.inf,
) -> KeptBoxes:
    """NMS on each image of a batch, with fixed output shapes and no wait for the device.

    Args:
        boxes: `[B, N, 4]`.
        scores: `[B, N]`.
        idxs: `[B, N]` group ids, as for `batched_nms`.
        score_threshold: only higher scores take part. The default lets every box in.

    Returns:
        `indices` `[B, max_output]`, best first and padded with -1, and their `counts` `[B]`.
    """
    indices, counts = _nms_padded(boxes, scores, iou_threshold, max_output, idxs, score_threshold)
    return KeptBoxes(indices, counts)
