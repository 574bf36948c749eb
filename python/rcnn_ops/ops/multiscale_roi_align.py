"""RoIAlign on a feature pyramid (Lin et al. 2017)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rcnn_ops.ops import _roi
from rcnn_ops.ops._define import BackwardOp, DifferentiableOp, Gradients

_align = DifferentiableOp(
    "multiscale_roi_align(Tensor[] features, Tensor rois, SymInt height, SymInt width,"
    " float[] scales, float canonical_scale, int canonical_level, int sampling_ratio, bool aligned,"
    " bool channels_last) -> Tensor"
)
_align_backward = BackwardOp(
    "multiscale_roi_align_backward(Tensor grad, Tensor rois, SymInt[] map_sizes,"
    " float[] scales, float canonical_scale, int canonical_level, int sampling_ratio, bool aligned,"
    " bool channels_last) -> Tensor[]"
)


@_align.fake
def _fake(
    features: list[Tensor],
    rois: Tensor,
    height: int,
    width: int,
    scales: list[float],
    canonical_scale: float,
    canonical_level: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Tensor:
    shape = (rois.shape[0], features[0].shape[1], height, width)
    return _roi.new_maps(features[0], shape, channels_last)


@_align_backward.fake
def _fake_backward(
    grad: Tensor,
    rois: Tensor,
    map_sizes: list[int],
    scales: list[float],
    canonical_scale: float,
    canonical_level: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> list[Tensor]:
    return _roi.new_map_gradients(grad, map_sizes, channels_last)


@_align.save
def _save(
    ctx: Any,
    output: Tensor,
    features: list[Tensor],
    rois: Tensor,
    height: int,
    width: int,
    scales: list[float],
    canonical_scale: float,
    canonical_level: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> None:
    ctx.save_for_backward(rois)
    ctx.map_sizes, ctx.channels_last = _roi.map_sizes(features), _roi.is_channels_last(features[0])
    ctx.options = scales, canonical_scale, canonical_level, sampling_ratio, aligned


@_align.backward
def _backward(ctx: Any, grad: Tensor) -> Gradients:
    (rois,) = ctx.saved_tensors
    grad_features = _align_backward(grad, rois, ctx.map_sizes, *ctx.options, ctx.channels_last)
    return *grad_features, None


def multiscale_roi_align(
    features: list[Tensor],
    boxes: Tensor | list[Tensor],
    output_size: int | tuple[int, int],
    scales: list[float],
    sampling_ratio: int = 2,
    aligned: bool = False,
    canonical_scale: float = 224.0,
    canonical_level: int = 4,
    channels_last: bool | None = None,
) -> Tensor:
    """`roi_align` from the level that suits each box's size, for all levels at once.

    Args:
        features: `[N, C, H, W]` maps, finest first, each with half the resolution of the last.
        boxes, output_size, sampling_ratio, aligned: as for `roi_align`.
        scales: each map's `spatial_scale`.
        canonical_scale: a box of this side goes to the map of scale `2 ** -canonical_level`.
        canonical_level: see `canonical_scale`; 4 is the map of stride 16.
        channels_last: the layout of the result; by default that of the first map.

    Returns:
        `[K, C, height, width]`, in the order of `boxes`.

    Example:
        >>> maps = [torch.full((1, 1, 64, 64), 8.0), torch.full((1, 1, 32, 32), 16.0)]
        >>> boxes = torch.tensor([[0.0, 0, 100, 100], [0, 0, 300, 300]])
        >>> multiscale_roi_align(maps, [boxes], 1, [1 / 8, 1 / 16]).flatten()
        tensor([ 8., 16.])
    """
    if len(features) == 0:
        raise RuntimeError("features is empty, expected one map per level")
    rois = _roi.as_rois(boxes)
    layout = _roi.is_channels_last(features[0]) if channels_last is None else channels_last
    options = (scales, canonical_scale, canonical_level, sampling_ratio, aligned, layout)
    if not torch.jit.is_scripting():
        return _align(list(features), rois, *_roi.as_pair(output_size), *options)
    if isinstance(output_size, int):
        height, width = output_size, output_size
    else:
        height, width = output_size
    return torch.ops.rcnn_ops.multiscale_roi_align(features, rois, height, width, *options)


def _infer_scale(rows: int, columns: int, height: int, width: int) -> float:
    """The power of two from an image batch of `height` x `width`, before padding, to its map."""
    # Detectors pad to a multiple of 32, which can be most of a small image.
    for multiple in [1, 32]:
        padded_height = (height + multiple - 1) // multiple * multiple
        padded_width = (width + multiple - 1) // multiple * multiple
        for stride in [1, 2, 4, 8, 16, 32]:
            if rows * stride == padded_height and columns * stride == padded_width:
                return 1 / stride
    # Otherwise the nearest one, along the side that padding changed least.
    cells, pixels = (rows, height) if rows * width <= columns * height else (columns, width)
    scale = 1.0
    while 2 * cells * cells < pixels * pixels:
        cells, scale = 2 * cells, scale / 2
    while cells * cells > 2 * pixels * pixels:
        pixels, scale = 2 * pixels, scale * 2
    return scale


def infer_scales(features: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    """Each map's `spatial_scale`, from each image's `(height, width)` before padding."""
    height, width = 0, 0
    for shape in image_shapes:
        height, width = max(height, shape[0]), max(width, shape[1])
    if min(height, width) <= 0:
        raise ValueError("image_shapes has no positive size, expected each image's")
    for level in features:
        if level.dim() != 4 or min(level.size(2), level.size(3)) == 0:
            raise RuntimeError(f"x has a map of shape {list(level.shape)}, expected [N, C, H, W]")
    return [_infer_scale(level.size(2), level.size(3), height, width) for level in features]


class MultiScaleRoIAlign(nn.Module):
    """`multiscale_roi_align` with torchvision's interface, which infers the scales on every call.

    Args:
        featmap_names: the keys of the maps to pool from.
        output_size, sampling_ratio: as for `roi_align`.
        canonical_scale, canonical_level: as for `multiscale_roi_align`.
        channels_last: the layout of the result; by default that of the first map.

    Example:
        >>> pool = MultiScaleRoIAlign(["fine", "coarse"], 7, 2)
        >>> maps = {"fine": torch.rand(1, 5, 64, 64), "coarse": torch.rand(1, 5, 32, 32)}
        >>> pool(maps, [torch.tensor([[0.0, 0, 100, 100]])], [(512, 512)]).shape
        torch.Size([1, 5, 7, 7])
    """

    channels_last: bool | None

    def __init__(
        self,
        featmap_names: list[str],
        output_size: int | Sequence[int],
        sampling_ratio: int,
        *,
        canonical_scale: float = 224,
        canonical_level: int = 4,
        channels_last: bool | None = None,
    ) -> None:
        super().__init__()
        self.featmap_names = featmap_names
        self.output_size = _roi.as_pair(output_size)
        self.sampling_ratio = sampling_ratio
        self.canonical_scale = float(canonical_scale)
        self.canonical_level = canonical_level
        self.channels_last = channels_last

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        """Gives `[K, C, height, width]`, for the boxes of all images in their order.

        Args:
            x: `[N, C, H, W]` maps by name, finest first.
            boxes: one `[L, 4]` tensor per image.
            image_shapes: each image's `(height, width)` before padding.
        """
        features: list[Tensor] = []
        for name, level in x.items():
            if name in self.featmap_names:
                features.append(level)
        if len(features) == 0:
            raise ValueError(f"x has keys {list(x.keys())}, expected one of {self.featmap_names}")
        return multiscale_roi_align(
            features,
            boxes,
            self.output_size,
            infer_scales(features, image_shapes),
            self.sampling_ratio,
            False,
            self.canonical_scale,
            self.canonical_level,
            self.channels_last,
        )

    def extra_repr(self) -> str:
        return (
            f"featmap_names={self.featmap_names}, output_size={self.output_size}, "
            f"sampling_ratio={self.sampling_ratio}"
        )
