"""The calls of torchvision that `patch_torchvision` serves, and those that it hands on.

Each function here takes the arguments of torchvision's, and returns torchvision's result. To
hand a call on it returns None, or lets our op refuse it. So its conditions need to cover only the
calls to which our op would give another answer.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from rcnn_ops.ops import _roi, box_iou
from rcnn_ops.ops.masks import masks_to_boxes
from rcnn_ops.ops.nms import batched_nms, nms
from rcnn_ops.ops.roi_align import roi_align_backward_op, roi_align_op
from rcnn_ops.ops.roi_pool import roi_pool, roi_pool_backward_op, roi_pool_op
from rcnn_ops.ops.sigmoid_focal_loss import sigmoid_focal_loss

Boxes = Tensor | list[Tensor]
OutputSize = int | tuple[int, int]

_CHANNELS_LAST = False  # torchvision's results are contiguous


@dataclass(frozen=True)
class Served:
    ours: Callable[..., Tensor | None]
    has_second_derivatives: bool = False
    """Whether torchvision's has, as plain torch does. It then computes them itself."""


@functools.lru_cache
def _our_threshold(threshold: float, on_cpu: bool, in_float64: bool) -> float:
    """The threshold at which we suppress just what torchvision does.

    Its CUDA kernel rounds the threshold to float32. Its CPU kernel does not, so a float32 IoU of
    0.2 is above a threshold of 0.2 there.
    """
    if on_cpu and in_float64:
        return threshold
    rounded = np.float32(threshold)
    if on_cpu and float(rounded) > threshold:
        return float(np.nextafter(rounded, np.float32(0)))
    return float(rounded)


def _suppress(
    boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float
) -> Tensor | None:
    # Below 0, torchvision's IoU of NaN acts unlike our 0. On CUDA it rounds float16 widths.
    if not 0 <= iou_threshold <= 1 or (boxes.is_cuda and boxes.dtype == torch.float16):
        return None
    threshold = _our_threshold(iou_threshold, boxes.is_cpu, boxes.dtype == torch.float64)
    nan_first = scores.nan_to_num(nan=torch.inf, neginf=-torch.inf)
    if idxs is None:
        return nms(boxes, nan_first, threshold)
    return batched_nms(boxes, nan_first, idxs, threshold)


def _batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float
) -> Tensor | None:
    return None if idxs is None else _suppress(boxes, scores, idxs, iou_threshold)


def _overlaps(function: Callable[..., Tensor | None]) -> Served:
    """For a function of two sets of boxes, which torchvision computes in their own dtype."""

    def ours(boxes1: Tensor, boxes2: Tensor, **options: object) -> Tensor | None:
        if boxes1.dtype != boxes2.dtype or boxes1.dtype not in (torch.float32, torch.float64):
            return None
        return function(boxes1, boxes2, **options)

    return Served(ours, has_second_derivatives=True)


def _loss(function: Callable[..., Tensor]) -> Served:
    """For a loss on two sets of boxes, which torchvision computes in at least float32."""

    def ours(boxes1: Tensor, boxes2: Tensor, **options: object) -> Tensor | None:
        if not (boxes1.is_floating_point() and boxes2.is_floating_point()):
            return None
        if (boxes1.dtype == torch.float64) != (boxes2.dtype == torch.float64):
            return None
        return function(boxes1, boxes2, **options)

    return Served(ours, has_second_derivatives=True)


def _box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor | None:
    """torchvision converts rotated boxes in its own way, and then reaches our kernel."""
    return box_iou.box_iou(boxes1, boxes2, fmt) if fmt in ("xyxy", "xywh", "cxcywh") else None


def _roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: OutputSize,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    height, width = _roi.as_pair(output_size)
    rois = _roi.as_rois(boxes)
    return roi_align_op(
        input, rois, spatial_scale, height, width, sampling_ratio, aligned, _CHANNELS_LAST
    )


def _roi_pool(input: Tensor, boxes: Boxes, output_size: OutputSize, spatial_scale: float) -> Tensor:
    return roi_pool(input, boxes, output_size, spatial_scale).contiguous()


def _sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float, gamma: float, reduction: str
) -> Tensor | None:
    # We would read other shapes as classes, and torchvision rounds each step in half precision.
    if inputs.shape != targets.shape or inputs.dtype != targets.dtype or inputs.itemsize < 4:
        return None
    if isinstance(alpha, Tensor) or isinstance(gamma, Tensor):  # they may be learned
        return None
    if inputs.numel() == 0 or gamma == math.inf:  # torchvision's mean of nothing is NaN
        return None
    if reduction == "none" and not (inputs.is_contiguous() and targets.is_contiguous()):
        return None  # torchvision's result follows their layout
    return sigmoid_focal_loss(inputs, targets, alpha, gamma, reduction)


@functools.cache
def _may_refuse_empty_masks() -> bool:
    """torchvision 0.25 raises for a mask with no pixel. 0.29 gives zeros, as we do."""
    import torchvision

    return TorchVersion(torchvision.__version__) < "0.29"


def _masks_to_boxes(masks: Tensor) -> Tensor | None:
    if masks.numel() == 0:  # torchvision gives no row, however many masks there are
        return None
    boxes = masks_to_boxes(masks)
    return None if _may_refuse_empty_masks() and not boxes.any(1).all() else boxes


FUNCTIONS = {
    "batched_nms": Served(_batched_nms),
    "box_iou": _overlaps(_box_iou),
    "generalized_box_iou": _overlaps(box_iou.generalized_box_iou),
    "distance_box_iou": _overlaps(box_iou.distance_box_iou),
    "complete_box_iou": _overlaps(box_iou.complete_box_iou),
    "generalized_box_iou_loss": _loss(box_iou.generalized_box_iou_loss),
    "distance_box_iou_loss": _loss(box_iou.distance_box_iou_loss),
    "complete_box_iou_loss": _loss(box_iou.complete_box_iou_loss),
    "sigmoid_focal_loss": Served(_sigmoid_focal_loss, has_second_derivatives=True),
    "masks_to_boxes": Served(_masks_to_boxes),
    # Their kernels are served too, but on the way there torchvision copies the features under
    # autocast, and avoids or refuses its CUDA kernels if algorithms must be deterministic.
    "roi_align": Served(_roi_align),
    "roi_pool": Served(_roi_pool),
}
"""By their names in `torchvision.ops`. They serve eager calls, and get their arguments by name."""


def _nms_kernel(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor | None:
    return _suppress(boxes, scores, None, iou_threshold)


def _rotated_iou_kernel(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """torchvision's has no gradient, and is float32 for any boxes."""
    return box_iou.box_iou(boxes1.detach(), boxes2.detach(), "cxcywhr").float()


def _roi_align_kernel(
    input: Tensor,
    rois: Tensor,
    scale: float,
    height: int,
    width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    return roi_align_op.kernel(
        input, rois, scale, height, width, sampling_ratio, aligned, _CHANNELS_LAST
    )


def _roi_align_backward_kernel(
    grad: Tensor,
    rois: Tensor,
    scale: float,
    pooled_height: int,
    pooled_width: int,
    images: int,
    channels: int,
    height: int,
    width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor | None:
    if grad.shape[1:] != (channels, pooled_height, pooled_width):
        return None
    map_sizes = images, height, width
    return roi_align_backward_op.kernel(
        grad, rois, map_sizes, scale, sampling_ratio, aligned, _CHANNELS_LAST
    )


def _roi_pool_kernel(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int
) -> tuple[Tensor, Tensor]:
    with_argmax = True
    return roi_pool_op.kernel(input, rois, scale, height, width, _CHANNELS_LAST, with_argmax)


def _roi_pool_backward_kernel(
    grad: Tensor,
    rois: Tensor,
    argmax: Tensor,
    scale: float,
    pooled_height: int,
    pooled_width: int,
    images: int,
    channels: int,
    height: int,
    width: int,
) -> Tensor | None:
    if grad.shape[1:] != (channels, pooled_height, pooled_width):
        return None
    map_sizes = images, height, width
    return roi_pool_backward_op.kernel(grad, rois, argmax, map_sizes, scale, _CHANNELS_LAST)


KERNELS: dict[str, Callable[..., Tensor | tuple[Tensor, ...] | None]] = {
    "nms": _nms_kernel,
    "box_iou_rotated": _rotated_iou_kernel,
    "roi_align": _roi_align_kernel,
    "_roi_align_backward": _roi_align_backward_kernel,
    "roi_pool": _roi_pool_kernel,
    "_roi_pool_backward": _roi_pool_backward_kernel,
}
"""By their names in `torch.ops.torchvision`. They run below autograd, also in compiled, scripted
and exported programs, and get their arguments by position."""
