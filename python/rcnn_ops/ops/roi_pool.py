"""RoIPool (Girshick 2015)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.jit.annotations import BroadcastingList2

from rcnn_ops.ops import _roi
from rcnn_ops.ops._define import FIRST_ORDER_ONLY, Gradient, Op, define, may_be_differentiated


def _fake(
    input: Tensor, rois: Tensor, _: float, height: int, width: int, layout: bool, with_argmax: bool
) -> tuple[Tensor, Tensor]:
    pooled = _roi.new_maps(input, (rois.shape[0], input.shape[1], height, width), layout)
    return pooled, torch.empty_like(
        pooled if with_argmax else pooled.new_empty(0), dtype=torch.int32
    )


def _save(ctx: Any, output: Any, input: Tensor, rois: Tensor, scale: float, *_: Any) -> None:
    ctx.save_for_backward(rois, output[1])
    ctx.set_materialize_grads(False)  # or autograd would fill in a gradient for the argmax
    ctx.options = (_roi.map_sizes([input]), scale, _roi.is_channels_last(input))


_roi_pool = define(
    "roi_pool(Tensor input, Tensor rois, float spatial_scale, SymInt height, SymInt width,"
    " bool channels_last, bool with_argmax) -> (Tensor, Tensor)",
    _fake,
    Gradient(_save, lambda ctx, grad: (_backward(grad, *ctx.saved_tensors, *ctx.options),)),
)
_backward: Op = define(
    "roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, SymInt[] map_sizes,"
    " float spatial_scale, bool channels_last) -> Tensor",
    lambda grad, rois, argmax, sizes, _, layout: _roi.new_map_gradients(grad, sizes, layout)[0],
    FIRST_ORDER_ONLY,
)


@torch.fx.wrap
def roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    """Max-pools regions of a feature map to one size. Arguments and result are as in `roi_align`.

    Corners are rounded to pixels. A bin that lies off the map is 0.
    """
    rois, layout = _roi.as_rois(boxes), _roi.is_channels_last(input)
    if not torch.jit.is_scripting():
        with_argmax = may_be_differentiated(input)  # skipping it halves the memory written
        return _roi_pool(
            input, rois, spatial_scale, *_roi.as_pair(output_size), layout, with_argmax
        )[0]
    return torch.ops.rcnn_ops.roi_pool(
        input, rois, spatial_scale, output_size[0], output_size[1], layout, input.requires_grad
    )[0]


class RoIPool(nn.Module):
    """`roi_pool` as a module."""

    def __init__(self, output_size: int | tuple[int, int], spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = float(spatial_scale)

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"
