"""RoIAlign (He et al. 2017)."""

from typing import Any

import torch
from torch import Tensor, nn

from rcnn_ops._torch_private import BroadcastingList2
from rcnn_ops.ops import _roi
from rcnn_ops.ops._define import BackwardOp, DifferentiableOp, Gradients


def define_align_ops(name: str) -> tuple[DifferentiableOp, BackwardOp]:
    """An op and its backward op. Those for upright and rotated boxes differ only in kernels."""
    op = DifferentiableOp(
        f"{name}(Tensor input, Tensor rois, float spatial_scale, SymInt height, SymInt width,"
        " int sampling_ratio, bool aligned, bool channels_last) -> Tensor"
    )
    backward_op = BackwardOp(
        f"{name}_backward(Tensor grad, Tensor rois, SymInt[] map_sizes, float spatial_scale,"
        " int sampling_ratio, bool aligned, bool channels_last) -> Tensor"
    )

    @op.fake
    def fake(
        input: Tensor,
        rois: Tensor,
        spatial_scale: float,
        height: int,
        width: int,
        sampling_ratio: int,
        aligned: bool,
        channels_last: bool,
    ) -> Tensor:
        return _roi.new_maps(input, (rois.shape[0], input.shape[1], height, width), channels_last)

    @backward_op.fake
    def fake_backward(
        grad: Tensor,
        rois: Tensor,
        map_sizes: list[int],
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool,
        channels_last: bool,
    ) -> Tensor:
        return _roi.new_map_gradients(grad, map_sizes, channels_last)[0]

    @op.save
    def save(
        ctx: Any,
        output: Tensor,
        input: Tensor,
        rois: Tensor,
        spatial_scale: float,
        height: int,
        width: int,
        sampling_ratio: int,
        aligned: bool,
        channels_last: bool,
    ) -> None:
        ctx.save_for_backward(rois)
        ctx.map_sizes, ctx.channels_last = _roi.map_sizes([input]), _roi.is_channels_last(input)
        ctx.spatial_scale, ctx.sampling_ratio, ctx.aligned = spatial_scale, sampling_ratio, aligned

    @op.backward
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        (rois,) = ctx.saved_tensors
        grad_input = backward_op(
            grad,
            rois,
            ctx.map_sizes,
            ctx.spatial_scale,
            ctx.sampling_ratio,
            ctx.aligned,
            ctx.channels_last,
        )
        return grad_input, None

    return op, backward_op


roi_align_op, roi_align_backward_op = define_align_ops("roi_align")


@torch.fx.wrap
def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Resamples regions of a feature map, bilinearly, to one size.

    Args:
        input: `[N, C, H, W]`, with any strides.
        boxes: `[K, 5]` rows of batch index and box, or one `[L, 4]` tensor per image. Index -1
            marks padding, which gives zeros. A non-finite row gives NaN.
        output_size: one side, or `(height, width)`.
        spatial_scale: from box coordinates to the map's, such as 1 / 16.
        sampling_ratio: samples per bin along each axis; if not positive, about one per pixel.
        aligned: whether pixel centres are at half-integer box coordinates.

    Returns:
        `[K, C, height, width]` of `input`'s dtype, channels-last if `input` is.

    Example:
        >>> image = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])
        >>> roi_align(image, [torch.tensor([[0.0, 0, 2, 2]])], (1, 2), aligned=True)
        tensor([[[[2., 3.]]]])
    """
    rois, layout = _roi.as_rois(boxes), _roi.is_channels_last(input)
    if not torch.jit.is_scripting():
        height, width = _roi.as_pair(output_size)
        return roi_align_op(
            input, rois, spatial_scale, height, width, sampling_ratio, aligned, layout
        )
    return torch.ops.rcnn_ops.roi_align(
        input, rois, spatial_scale, output_size[0], output_size[1], sampling_ratio, aligned, layout
    )


class AlignOptions(nn.Module):
    """What the modules for upright and rotated boxes hold."""

    def __init__(
        self,
        output_size: int | tuple[int, int],
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = float(spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def extra_repr(self) -> str:
        return (
            f"output_size={self.output_size}, spatial_scale={self.spatial_scale}, "
            f"sampling_ratio={self.sampling_ratio}, aligned={self.aligned}"
        )


class RoIAlign(AlignOptions):
    """`roi_align` as a module.

    Args:
        output_size: one side, or `(height, width)`.
        spatial_scale: from box coordinates to the map's, such as 1 / 16.
        sampling_ratio: samples per bin along each axis; if not positive, about one per pixel.
        aligned: whether pixel centres are at half-integer box coordinates.

    Example:
        >>> pool = RoIAlign(7, spatial_scale=1 / 16, sampling_ratio=2)
        >>> pool(torch.rand(1, 5, 32, 32), [torch.tensor([[0.0, 0, 200, 100]])]).shape
        torch.Size([1, 5, 7, 7])
    """

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        """Gives `[K, C, height, width]`.

        Args:
            input: `[N, C, H, W]`.
            rois: `[K, 5]` rows of batch index and box, or one `[L, 4]` tensor per image.
        """

        return roi_align(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )
