"""RoIAlign of rotated boxes."""

import torch
from torch import Tensor

from rcnn_ops._torch_private import BroadcastingList2
from rcnn_ops.ops import _roi
from rcnn_ops.ops.roi_align import AlignOptions, define_align_ops

roi_align_rotated_op, roi_align_rotated_backward_op = define_align_ops("roi_align_rotated")


@torch.fx.wrap
def roi_align_rotated(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Tensor:
    """Cuts rotated regions out of a feature map, upright, and resamples them to one size.

    A box is `(cx, cy, w, h, angle)`, with the angle in degrees, counter-clockwise on screen. The
    result's columns run along `w` and its rows along `h`. At angle 0 this is `roi_align`.

    Args:
        input: `[N, C, H, W]`, with any strides.
        boxes: `[K, 6]` rows of batch index and box, or one `[L, 5]` tensor per image. Index -1
            marks padding, which gives zeros. A non-finite row gives NaN.
        output_size: one side, or `(height, width)`.
        spatial_scale: from box coordinates to the map's, such as 1 / 16.
        sampling_ratio: samples per bin along each axis; if not positive, about one per pixel.
        aligned: whether pixel centres are at half-integer box coordinates.

    Returns:
        `[K, C, height, width]` of `input`'s dtype, channels-last if `input` is.

    Example:
        >>> image = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])
        >>> roi_align_rotated(image, [torch.tensor([[1.0, 1, 2, 2, 90]])], 2)[0, 0].tolist()
        [[3.0, 1.0], [4.0, 2.0]]
    """
    rois, layout = _roi.as_rois(boxes, columns=5), _roi.is_channels_last(input)
    if not torch.jit.is_scripting():
        height, width = _roi.as_pair(output_size)
        return roi_align_rotated_op(
            input, rois, spatial_scale, height, width, sampling_ratio, aligned, layout
        )
    return torch.ops.rcnn_ops.roi_align_rotated(
        input, rois, spatial_scale, output_size[0], output_size[1], sampling_ratio, aligned, layout
    )


class RoIAlignRotated(AlignOptions):
    """`roi_align_rotated` as a module.

    Args:
        output_size: one side, or `(height, width)`.
        spatial_scale: from box coordinates to the map's, such as 1 / 16.
        sampling_ratio: samples per bin along each axis; if not positive, about one per pixel.
        aligned: whether pixel centres are at half-integer box coordinates.

    Example:
        >>> pool = RoIAlignRotated(7, spatial_scale=1 / 16)
        >>> pool(torch.rand(1, 5, 32, 32), [torch.tensor([[250.0, 250, 200, 100, 30]])]).shape
        torch.Size([1, 5, 7, 7])
    """

    def __init__(
        self,
        output_size: int | tuple[int, int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
        aligned: bool = True,
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio, aligned)

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        """Gives `[K, C, height, width]`.

        Args:
            input: `[N, C, H, W]`.
            rois: `[K, 6]` rows of batch index and box, or one `[L, 5]` tensor per image.
        """

        return roi_align_rotated(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )
