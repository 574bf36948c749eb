from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import rcnn_ops
from benchmarks import inputs, rotated_inputs
from benchmarks.harness import Case

PEER_NAME = "grid_sample"


def turn_at_random(rois: Tensor) -> Tensor:
    return torch.cat([rois[:, :1], rotated_inputs.turned(rois[:, 1:])], 1)


def with_grid_sample(features: Tensor, rois: Tensor, size: int, scale: float, ratio: int) -> Tensor:
    """torchvision has no such op. This samples all RoIs of one image at once, as a tall grid."""
    maps = features.to(torch.promote_types(features.dtype, rois.dtype))
    _, channels, height, width = maps.shape
    side = size * ratio
    steps = (torch.arange(side, dtype=rois.dtype, device=rois.device) + 0.5) / side - 0.5
    centre_x, centre_y, box_width, box_height = (rois[:, 1:5] * scale).T[..., None, None]
    angles = rois[:, 5, None, None].deg2rad()
    across, down = box_width * steps, box_height * steps[:, None]
    x = centre_x + across * angles.cos() + down * angles.sin()
    y = centre_y - across * angles.sin() + down * angles.cos()
    on_map = (x >= -0.5) & (x <= width + 0.5) & (y >= -0.5) & (y <= height + 0.5)
    grid = torch.stack([x / width, y / height], -1).view(1, -1, side, 2) * 2 - 1
    samples = functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)
    pooled = functional.avg_pool2d(samples * on_map.view(-1, side), ratio)
    return pooled.reshape(channels, -1, size, size).transpose(0, 1).contiguous().to(features.dtype)


def _inputs(layout: torch.memory_format = torch.contiguous_format) -> tuple[Any, ...]:
    features = torch.randn(1, 256, 100, 168).contiguous(memory_format=layout)
    return features, turn_at_random(inputs.rois(1000)), 7, 1 / 8, 2


def cases() -> Iterator[Case]:
    name = "Rotated RoIAlign, 1,000 RoIs on 256 x 100 x 168"
    case = partial(
        Case, ours=rcnn_ops.roi_align_rotated, peer=with_grid_sample, peer_name=PEER_NAME
    )
    yield case(name, _inputs)
    yield case(f"{name}, backward", _inputs, backward=True)
    yield case(f"{name}, channels-last", partial(_inputs, torch.channels_last))
