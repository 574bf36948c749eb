"""mmcv's deformable ops, on torchvision's convolution and mmcv's own plain-torch attention."""

import torch
from torch import Tensor

from rcnn_ops.integration._extension import NotServed
from rcnn_ops.ops._roi import as_pair

Pair = int | tuple[int, int]


def _without_gradient_at_the_rim(
    offset: Tensor, kernel: tuple[int, int], stride: Pair, padding: Pair, dilation: Pair
) -> Tensor:
    """A sample exactly one pixel before the map has a gradient in torchvision, and none in mmcv.

    Every padded layer begins there, since its offsets begin at 0.
    """
    unmoved = []
    for axis in (0, 1):
        taps = torch.arange(kernel[axis], device=offset.device) * as_pair(dilation)[axis]
        starts = torch.arange(offset.shape[2 + axis], device=offset.device) * as_pair(stride)[axis]
        unmoved.append(taps[:, None] + starts - as_pair(padding)[axis])
    y, x = torch.broadcast_tensors(unmoved[0][:, None, :, None], unmoved[1][None, :, None, :])
    places = offset.detach().unflatten(1, (-1, *kernel, 2)) + torch.stack([y, x], 2)
    return torch.where((places == -1).flatten(1, 4), offset.detach(), offset)


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    import torchvision

    _, group_channels, height, width = weight.shape
    # torchvision infers both counts of groups from these.
    if input.shape[1] != groups * group_channels:
        raise ValueError(f"input has {input.shape[1]} channels, expected {groups * group_channels}")
    if offset.shape[1] != deform_groups * 2 * height * width:
        raise NotServed(f"{offset.shape[1]} channels of offsets for {deform_groups} deform_groups")
    if offset.requires_grad:
        offset = _without_gradient_at_the_rim(offset, (height, width), stride, padding, dilation)
    return torchvision.ops.deform_conv2d(
        input.type_as(offset),
        offset,
        weight.type_as(offset),
        None if bias is None else bias.type_as(offset),
        stride,
        padding,
        dilation,
        None if mask is None else mask.type_as(offset),
    )


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    if bias is not False:
        raise NotServed("a bias (nor does mmcv)")
    return modulated_deform_conv2d(
        input, offset, None, weight, None, stride, padding, dilation, groups, deform_groups
    )


def deformable_attention(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    """As `mmcv._ext.ms_deform_attn_forward`, which other projects call directly too."""
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    areas = value_spatial_shapes.prod(1)
    if value_level_start_index.tolist() != (areas.cumsum(0) - areas).tolist():
        raise NotServed("levels that do not follow each other in `value`")
    output = multi_scale_deformable_attn_pytorch(
        value, value_spatial_shapes, sampling_locations, attention_weights
    )
    return output.to(value.dtype)  # autocast may have widened it


def deformable_attention_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: int,
) -> None:
    """Repeats the forward pass, whose intermediate results are too large to keep for each layer."""
    value, locations, weights = (
        one.detach().requires_grad_() for one in (value, sampling_locations, attention_weights)
    )
    with torch.enable_grad():
        output = deformable_attention(
            value, value_spatial_shapes, value_level_start_index, locations, weights, im2col_step
        )
    gradients = torch.autograd.grad(output, (value, locations, weights), grad_output)
    results = grad_value, grad_sampling_loc, grad_attn_weight
    for result, gradient in zip(results, gradients, strict=True):
        result.copy_(gradient)
