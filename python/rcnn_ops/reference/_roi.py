from collections.abc import Callable

import torch
from torch import Tensor

from rcnn_ops.reference._precision import widen


def pool_each(
    input: Tensor, rois: Tensor, size: tuple[int, int], pool: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Stacks `pool(image's map, box)` over the RoIs, with the rules for padding and NaN."""
    (maps,) = widen(input)
    shape = (maps.shape[1], *size)
    rows = []
    for roi in rois.to(maps.dtype):
        if roi[0] == -1:
            rows.append(maps.new_zeros(shape))
        elif not roi.isfinite().all():
            rows.append(maps.new_full(shape, torch.nan))
        else:
            rows.append(pool(maps[int(roi[0])], roi[1:]))
    pooled = torch.stack(rows) if rows else maps.new_zeros(0, *shape)
    connected = maps[:0].sum()  # zero, but it gives even an empty result a gradient
    return (pooled + connected).to(input.dtype)
