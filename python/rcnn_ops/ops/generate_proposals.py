"""From a proposal network's raw outputs to proposals."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rcnn_ops.ops import _image_sizes
from rcnn_ops.ops._define import computing_dtype, define
from rcnn_ops.ops.anchors import Stride, stride_pair
from rcnn_ops.ops.decode_boxes import MAX_LOG_SCALE, UNIT_WEIGHTS


def _fake(objectness: list[Tensor], deltas: list[Tensor], *rest: Any) -> tuple[Tensor, ...]:
    first, post_nms_top_n = objectness[0], rest[4]
    shape, dtype = (first.shape[0], post_nms_top_n), computing_dtype(first, deltas[0])
    boxes, scores = first.new_empty((*shape, 4), dtype=dtype), first.new_empty(shape, dtype=dtype)
    return boxes, scores, first.new_empty(shape[0], dtype=torch.int64)


_generate_proposals = define(
    "generate_proposals(Tensor[] objectness, Tensor[] deltas, Tensor[] cell_anchors,"
    " SymInt[] strides, Tensor image_sizes, int pre_nms_top_n, int post_nms_top_n,"
    " float nms_threshold, float score_threshold, float min_size, float[] weights,"
    " float max_log_scale) -> (Tensor, Tensor, Tensor)",
    _fake,
)


def generate_proposals(
    objectness: Sequence[Tensor],
    deltas: Sequence[Tensor],
    cell_anchors: Sequence[Tensor],
    strides: Sequence[Stride],
    image_sizes: _image_sizes.ImageSizes,
    pre_nms_top_n: int = 1000,
    post_nms_top_n: int = 1000,
    nms_threshold: float = 0.7,
    score_threshold: float = 0.0,
    min_size: float = 1e-3,
    weights: Sequence[float] = UNIT_WEIGHTS,
    max_log_scale: float = MAX_LOG_SCALE,
) -> tuple[Tensor, Tensor, Tensor]:
    """Per level: takes the best anchors, decodes, clips, filters and runs NMS. Then merges levels.

    The first four arguments have one entry per level. Proposals carry no gradient.

    Args:
        objectness: logits `[B, A, H, W]`, with any strides.
        deltas: `[B, 4 * A, H, W]`, with any strides.
        cell_anchors: `[A, 4]`; with `strides`, as for `generate_anchors`.
        image_sizes: each image's `(height, width)`, as pairs or a `[B, 2]` tensor.
        pre_nms_top_n: anchors taken from each level of each image.
        score_threshold: the least probability of a proposal.
        min_size: the least side of a proposal.

    Returns:
        Boxes `[B, post_nms_top_n, 4]` and probabilities `[B, post_nms_top_n]`, best first and
        padded with zeros, and their counts `[B]`.
    """
    if len(objectness) == 0:
        raise RuntimeError("objectness is empty, expected one tensor per level")
    return _generate_proposals(
        list(objectness),
        list(deltas),
        list(cell_anchors),
        [step for stride in strides for step in stride_pair(stride)],
        _image_sizes.as_tensor(image_sizes, objectness[0].device),
        *(pre_nms_top_n, post_nms_top_n, nms_threshold, score_threshold, min_size),
        *(weights, max_log_scale),
    )
