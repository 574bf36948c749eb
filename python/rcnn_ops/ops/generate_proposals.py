"""From a proposal network's raw outputs to proposals."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rcnn_ops.ops import _image_sizes
from rcnn_ops.ops._define import Op, computing_dtype, result_type
from rcnn_ops.ops.anchors import Stride, stride_pair
from rcnn_ops.ops.decode_boxes import MAX_LOG_SCALE, UNIT_WEIGHTS

_generate_proposals = Op(
    "generate_proposals(Tensor[] objectness, Tensor[] deltas, Tensor[] cell_anchors,"
    " SymInt[] strides, Tensor image_sizes, int pre_nms_top_n, int post_nms_top_n,"
    " float nms_threshold, float score_threshold, float min_size, float[] weights,"
    " float max_log_scale) -> (Tensor, Tensor, Tensor)"
)


@_generate_proposals.fake
def _fake(
    objectness: list[Tensor],
    deltas: list[Tensor],
    cell_anchors: list[Tensor],
    strides: list[int],
    image_sizes: Tensor,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_threshold: float,
    score_threshold: float,
    min_size: float,
    weights: list[float],
    max_log_scale: float,
) -> tuple[Tensor, Tensor, Tensor]:
    images, dtype = objectness[0].shape[0], computing_dtype(objectness[0], deltas[0])
    boxes = objectness[0].new_empty((images, post_nms_top_n, 4), dtype=dtype)
    scores = boxes.new_empty((images, post_nms_top_n))
    return boxes, scores, boxes.new_empty(images, dtype=torch.int64)


@result_type
class Proposals(NamedTuple):
    """Each of B images' proposals, best first and padded with zeros to K."""

    boxes: Tensor
    """`[B, K, 4]`."""
    scores: Tensor
    """Probabilities `[B, K]`."""
    counts: Tensor
    """int64 `[B]`: how many are not padding."""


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
) -> Proposals:
    """Per level: takes the best anchors, decodes, clips, filters and runs NMS. Then merges levels.

    The first four arguments have one entry per level. Proposals carry no gradient.

    Args:
        objectness: logits `[B, A, H, W]`, with any strides.
        deltas: `[B, 4 * A, H, W]`, with any strides.
        cell_anchors: `[A, 4]`, as from `make_cell_anchors`.
        strides: the pixels between cells, as one number or `(vertical, horizontal)`.
        image_sizes: each image's `(height, width)`, as pairs or a `[B, 2]` tensor.
        pre_nms_top_n: anchors taken from each level of each image.
        post_nms_top_n: proposals kept for each image.
        nms_threshold: the IoU above which the better of two boxes of one level drops the other.
        score_threshold: the least probability of a proposal.
        min_size: the least side of a proposal.
        weights, max_log_scale: as for `decode_boxes`.

    Returns:
        `boxes` `[B, post_nms_top_n, 4]` and `scores` `[B, post_nms_top_n]`, which are
        probabilities, best first and padded with zeros; and their `counts` `[B]`.

    Example:
        >>> objectness, deltas = torch.tensor([[[[0.0, 2.0]]]]), torch.zeros(1, 4, 1, 2)
        >>> cell = torch.tensor([[0.0, 0, 16, 16]])
        >>> found = generate_proposals([objectness], [deltas], [cell], [16], [(16, 32)])
        >>> found.boxes[0, : found.counts[0]].tolist()
        [[16.0, 0.0, 32.0, 16.0], [0.0, 0.0, 16.0, 16.0]]
    """
    if len(objectness) == 0:
        raise RuntimeError("objectness is empty, expected one tensor per level")
    boxes, scores, counts = _generate_proposals(
        list(objectness),
        list(deltas),
        list(cell_anchors),
        [step for stride in strides for step in stride_pair(stride)],
        _image_sizes.as_tensor(image_sizes, objectness[0].device),
        pre_nms_top_n,
        post_nms_top_n,
        nms_threshold,
        score_threshold,
        min_size,
        weights,
        max_log_scale,
    )
    return Proposals(boxes, scores, counts)
