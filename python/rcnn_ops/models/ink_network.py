"""A backbone for writing on paper, small enough to be trained from scratch in minutes on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from timm.models import build_model_with_cfg, register_model
from torch import Tensor, nn
from torch.nn import functional

_SHIFTS = 1, 2, 4, 1  # together they reach over 9 px, which no stroke fills
_CELL = 8  # px: ink's strength is measured over three of these each way, about a letter's height
_FAINTEST_INK = 0.05  # keeps the grain of blank paper from being raised to the strength of ink


def _running(extreme: Callable[[Tensor, Tensor], Tensor], grey: Tensor) -> Tensor:
    """Over squares of 9 px, without padding. Pooling a single channel is many times slower."""
    for shift in _SHIFTS:
        grey = extreme(grey[..., shift:, :], grey[..., :-shift, :])
        grey = extreme(grey[..., shift:], grey[..., :-shift])
    return grey


class _InkOnPaper(nn.Module):
    """One channel that is near 1 on strokes and 0 elsewhere, in any light and for any pen."""

    def forward(self, pixels: Tensor) -> Tensor:
        red, green, blue = pixels.split(1, 1)
        # Black is 0.5, or the noise of a dark desk would pass for ink.
        grey = (red + green + blue) / 3 + 1.5
        # A closing wipes out strokes, and keeps the edges of shadows and of the sheet.
        padded = functional.pad(grey, [sum(_SHIFTS)] * 4, "replicate")
        darkness = 1 - grey / _running(torch.minimum, _running(torch.maximum, padded))
        strongest = functional.max_pool2d(functional.max_pool2d(darkness, _CELL), 3, 1, 1)
        spread = functional.interpolate(strongest, scale_factor=_CELL, mode="bilinear")
        share = darkness / (spread + _FAINTEST_INK)
        return 2 * share / (share + 1)  # lifts a thin pen's strokes beside a thick one's


class InkNetwork(nn.Module):
    """Gives one map, of stride 4."""

    def __init__(self) -> None:
        super().__init__()
        self.ink = _InkOnPaper()
        self.layers = nn.Sequential()
        for inputs, outputs, side, stride in (
            (1, 16, 5, 2),
            (16, 32, 3, 2),
            (32, 32, 3, 1),
            (32, 32, 3, 1),
        ):
            convolution = nn.Conv2d(inputs, outputs, side, stride, side // 2)
            nn.init.kaiming_normal_(convolution.weight)
            nn.init.zeros_(convolution.get_parameter("bias"))
            if inputs == outputs:  # near the identity, it learns as fast as with a shortcut
                identity = nn.init.dirac_(torch.empty_like(convolution.weight))
                convolution.weight.data.mul_(0.3).add_(identity)
            self.layers.extend([convolution, nn.ReLU(inplace=True)])
        self.feature_info = [{"num_chs": outputs, "reduction": 4, "module": "layers"}]

    def forward(self, pixels: Tensor) -> Tensor:
        return self.layers(self.ink(pixels))


@register_model
def rcnn_ops_ink(pretrained: bool = False, **options: Any) -> nn.Module:
    options.setdefault("out_indices", (0,))
    options["pretrained_cfg"] = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
    options["kwargs_filter"] = "num_classes", "in_chans"  # it has no classifier
    return build_model_with_cfg(InkNetwork, "rcnn_ops_ink", pretrained, **options)
