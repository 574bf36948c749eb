import math

import torch
from torch import Tensor

from rcnn_ops.reference.roi_align import roi_align


def multiscale_roi_align(
    features: list[Tensor],
    rois: Tensor,
    output_size: tuple[int, int],
    scales: list[float],
    sampling_ratio: int = 2,
    aligned: bool = False,
    canonical_scale: float = 224.0,
    canonical_level: int = 4,
) -> Tensor:
    finest, coarsest = (round(-math.log2(scale)) for scale in (scales[0], scales[-1]))
    sides = (rois[:, 3:] - rois[:, 1:3]).prod(1).double().sqrt()
    levels = (canonical_level + (sides / canonical_scale).log2() + 1e-6).floor()
    levels = levels.nan_to_num(finest).clamp(finest, coarsest) - finest
    pooled = features[0].new_zeros(len(rois), features[0].shape[1], *output_size)
    for level, (maps, scale) in enumerate(zip(features, scales, strict=True)):
        (own,) = torch.where(levels.clamp(max=len(features) - 1) == level)
        pooled[own] = roi_align(maps, rois[own], output_size, scale, sampling_ratio, aligned)
    return pooled
