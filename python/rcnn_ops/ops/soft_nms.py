"""Soft-NMS (Bodla et al. 2017)."""

import torch
from torch import Tensor

from rcnn_ops.ops._define import OpLackingGradient, computing_dtype

_soft_nms = OpLackingGradient(
    "soft_nms(Tensor boxes, Tensor scores, float iou_threshold, float sigma, float score_threshold,"
    " str method, Tensor? idxs) -> (Tensor, Tensor)",
    refused="derivatives of soft_nms's scores",
)


@_soft_nms.fake
def _fake(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    sigma: float,
    score_threshold: float,
    method: str,
    idxs: Tensor | None,
) -> tuple[Tensor, Tensor]:
    kept = boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
    return kept, torch.empty_like(kept, dtype=computing_dtype(boxes, scores))


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    score_threshold: float = 1e-3,
    method: str = "gaussian",
    idxs: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Takes the best box, lowers the scores of those that it overlaps, and repeats.

    Args:
        boxes: `[N, 4]`.
        scores: `[N]`.
        iou_threshold: of the linear method.
        sigma: of the Gaussian method. A smaller one lowers scores more.
        score_threshold: a box is dropped once its score is no longer above this.
        method: "gaussian" multiplies by `exp(-iou**2 / sigma)`. "linear" multiplies by `1 - iou`
            where the IoU is above `iou_threshold`.
        idxs: `[N]` group ids, as for `batched_nms`.

    Returns:
        The int64 indices of the kept boxes and their lowered scores, best first.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5]])
        >>> soft_nms(boxes, torch.tensor([0.9, 0.8]), method="linear")
        (tensor([0, 1]), tensor([0.9000, 0.4000]))
    """
    return _soft_nms(boxes, scores, iou_threshold, sigma, score_threshold, method, idxs)
