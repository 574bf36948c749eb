"""What the fused forms of torchvision's stages share."""

from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rcnn_ops._native import has_kernels_for
from rcnn_ops.ops.match_boxes import match_boxes

Targets = list[dict[str, Tensor]]

_MOST_LEVELS = 8  # the fused ops' limit
_LONGEST_SHARED_PADDING = 4096  # a view of the padded rows saves a copy, but keeps them in memory


class Fused:
    """The first base of a fused class. Its last is the class of torchvision's that it replaces."""

    def __prepare_scriptable__(self) -> Any:
        """`torch.jit.script` calls this first, and compiles torchvision's class instead."""
        self.__class__ = type(self).__bases__[-1]
        return self


def can_fuse(tensor: Tensor, levels: int = 1) -> bool:
    """A trace, and so an ONNX file from one, keeps torchvision's operators and dynamic shapes."""
    is_supported = has_kernels_for(tensor) and tensor.is_floating_point()
    return is_supported and levels <= _MOST_LEVELS and not torch.jit.is_tracing()


def is_limit(value: Any) -> bool:
    """torchvision slices with its limits, where None is none and a negative one counts back."""
    return value is None or (isinstance(value, int) and value >= 0)


def most_kept(limit: int | None, candidates: int) -> int:
    """The padded length of a result, which a generous limit must not inflate."""
    return candidates if limit is None or statically_known_true(candidates < limit) else limit


def trim(padded: Tensor, counts: list[int]) -> list[Tensor]:
    for count in counts:  # for torch.export, which cannot know
        torch._check(count >= 0)
        torch._check(count <= padded.shape[1])
    trimmed = [rows[:count] for rows, count in zip(padded, counts, strict=True)]
    if statically_known_true(padded.shape[1] > _LONGEST_SHARED_PADDING):
        return [rows.clone() for rows in trimmed]
    return trimmed


def coding_of(coder: Any) -> dict[str, Any]:
    """A `BoxCoder`'s settings, as our ops take them."""
    weights = coder.weights.tolist() if isinstance(coder.weights, Tensor) else coder.weights
    return {"weights": weights, "max_log_scale": coder.bbox_xform_clip}


def match(matcher: Any, gt_boxes: Tensor, boxes: Tensor) -> Tensor:
    thresholds = matcher.high_threshold, matcher.low_threshold
    return match_boxes(gt_boxes, boxes, *thresholds, matcher.allow_low_quality_matches)
