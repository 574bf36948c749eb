"""RoIPool (Girshick 2015)."""

from typing import Any

import torch
from torch import Tensor, nn

from rcnn_ops._torch_private import BroadcastingList2
from rcnn_ops.ops import _roi
from rcnn_ops.ops._define import BackwardOp, DifferentiableOp, Gradients, may_be_differentiated

# Gives the maxima, and where in its map each one is; without `with_argmax`, an empty tensor.
roi_pool_op = DifferentiableOp(
    "roi_pool(Tensor input, Tensor rois, float spatial_scale, SymInt height, SymInt width,"
    " bool channels_last, bool with_argmax) -> (Tensor, Tensor)"
)
roi_pool_backward_op = BackwardOp(
    "roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, SymInt[] map_sizes,"
    " float spatial_scale, bool channels_last) -> Tensor"
)


@roi_pool_op.fake
def _fake(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    height: int,
    width: int,
    channels_last: bool,
    with_argmax: bool,
) -> tuple[Tensor, Tensor]:
    pooled = _roi.new_maps(input, (rois.shape[0], input.shape[1], height, width), channels_last)
    if with_argmax:
        return pooled, torch.empty_like(pooled, dtype=torch.int32)
    return pooled, pooled.new_empty(0, dtype=torch.int32)


@roi_pool_backward_op.fake
def _fake_backward(
    grad: Tensor,
    rois: Tensor,
    argmax: Tensor,
    map_sizes: list[int],
    spatial_scale: float,
    channels_last: bool,
) -> Tensor:
    return _roi.new_map_gradients(grad, map_sizes, channels_last)[0]


@roi_pool_op.save
def _save(
    ctx: Any,
    output: tuple[Tensor, Tensor],
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    height: int,
    width: int,
    channels_last: bool,
    with_argmax: bool,
) -> None:
    _, argmax = output
    ctx.save_for_backward(rois, argmax)
    ctx.set_materialize_grads(False)  # or autograd would fill in a gradient for the argmax
    ctx.map_sizes, ctx.channels_last = _roi.map_sizes([input]), _roi.is_channels_last(input)
    ctx.spatial_scale = spatial_scale


@roi_pool_op.backward
def _backward(ctx: Any, grad: Tensor, grad_argmax: None) -> Gradients:
    rois, argmax = ctx.saved_tensors
    grad_input = roi_pool_backward_op(
        grad, rois, argmax, ctx.map_sizes, ctx.spatial_scale, ctx.channels_last
    )
    return grad_input, None


@torch.fx.wrap
def roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    """Max-pools regions of a feature map to one size.

    Corners are rounded to pixels. A bin that lies off the map is 0.

    Args:
        input: `[N, C, H, W]`, with any strides.
        boxes: `[K, 5]` rows of batch index and box, or one `[L, 4]` tensor per image. Index -1
            marks padding, which gives zeros. A non-finite row gives NaN.
        output_size: one side, or `(height, width)`.
        spatial_scale: from box coordinates to the map's, such as 1 / 16.

    Returns:
        `[K, C, height, width]` of `input`'s dtype, channels-last if `input` is.

    Example:
        >>> image = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])
        >>> roi_pool(image, [torch.tensor([[0.0, 0, 1, 1]])], (1, 2))
        tensor([[[[3., 4.]]]])
    """
    rois, layout = _roi.as_rois(boxes), _roi.is_channels_last(input)
    if not torch.jit.is_scripting():
        with_argmax = may_be_differentiated(input)  # skipping it halves the memory written
        height, width = _roi.as_pair(output_size)
        return roi_pool_op(input, rois, spatial_scale, height, width, layout, with_argmax)[0]
    return torch.ops.rcnn_ops.roi_pool(
        input, rois, spatial_scale, output_size[0], output_size[1], layout, input.requires_grad
    )[0]


class RoIPool(nn.Module):
    """`roi_pool` as a module.

    Args:
        output_size: one side, or `(height, width)`.
        spatial_scale: from box coordinates to the map's, such as 1 / 16.

    Example:
        >>> pool = RoIPool(7, spatial_scale=1 / 16)
        >>> pool(torch.rand(1, 5, 32, 32), [torch.tensor([[0.0, 0, 200, 100]])]).shape
        torch.Size([1, 5, 7, 7])
    """

    def __init__(self, output_size: int | tuple[int, int], spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = float(spatial_scale)

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        """Gives `[K, C, height, width]`.

        Args:
            input: `[N, C, H, W]`.
            rois: `[K, 5]` rows of batch index and box, or one `[L, 4]` tensor per image.
        """

        return roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"
