"""The differentiable ops on our kernels, with the arguments and results of those in `mmcv.ops`."""

import torch
from torch import Tensor

from rcnn_ops.integration._extension import NotServed, require_kernels_for
from rcnn_ops.integration.mmcv_boxes import from_clockwise_radians
from rcnn_ops.ops._roi import as_pair
from rcnn_ops.ops.box_iou import paired_box_iou
from rcnn_ops.ops.boxes import at_least_float32
from rcnn_ops.ops.roi_align import roi_align_op
from rcnn_ops.ops.roi_align_rotated import roi_align_rotated_op
from rcnn_ops.ops.sigmoid_focal_loss import sigmoid_focal_loss as focal_loss

_CHANNELS_LAST = False  # mmcv's results are contiguous, and its callers `view` them


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    require_kernels_for(input)
    if pool_mode != "avg":
        raise NotServed(f"pool_mode={pool_mode!r}")
    height, width = as_pair(output_size)
    return roi_align_op(
        input, rois, spatial_scale, height, width, sampling_ratio, aligned, _CHANNELS_LAST
    )


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: int | tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    require_kernels_for(input)
    images, centres, sides, radians = at_least_float32(rois.detach()).split([1, 2, 2, 1], 1)
    centres, sides = centres * spatial_scale, sides * spatial_scale
    if not aligned:  # mmcv grows a small box about its centre, and our op from its corner
        sides = sides.clamp(min=1)
    degrees = -radians.rad2deg() if clockwise else radians.rad2deg()
    on_map = torch.cat([images, centres, sides, degrees], 1)
    height, width = as_pair(output_size)
    return roi_align_rotated_op(
        input, on_map, 1.0, height, width, sampling_ratio, aligned, _CHANNELS_LAST
    )


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    require_kernels_for(input)
    if input.dim() != 2 or target.dim() != 1 or target.dtype != torch.int64:
        raise ValueError(
            f"input has shape {list(input.shape)} and target is {target.dtype} of shape "
            f"{list(target.shape)}, expected [N, C] and int64 [N]"
        )
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction is {reduction!r}, expected 'none', 'mean' or 'sum'")
    if not 0 <= alpha <= 1:
        raise NotServed(f"alpha={alpha}")
    rows, classes = input.shape
    target = torch.where(target < 0, classes, target)  # background to mmcv; we would skip the row
    if weight is None:
        loss = focal_loss(input, target, alpha, gamma, "none" if reduction == "none" else "sum")
    else:
        if weight.shape != (classes,):
            raise ValueError(f"weight has shape {list(weight.shape)}, expected [{classes}]")
        if (target == classes).any():
            raise NotServed("a weight with background rows, for which mmcv reads past its end")
        loss = focal_loss(input, target, alpha, gamma) * weight.detach()[target, None]
        loss = loss if reduction == "none" else loss.sum()
    return (loss / rows if reduction == "mean" else loss).to(input.dtype)


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    first, second = from_clockwise_radians(box1), from_clockwise_radians(box2)
    overlaps = paired_box_iou(first, second, fmt="cxcywhr")
    # We give 0 for a box that is not finite. mmcv gives NaN, by which a diverging model shows.
    is_finite = (first + second).isfinite().all(-1)
    return torch.where(is_finite, overlaps, torch.nan)
