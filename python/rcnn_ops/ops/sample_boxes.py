"""Draws a balanced sample of matched boxes, in plain torch."""

import torch
from torch import Tensor

from rcnn_ops.ops.match_boxes import BACKGROUND


def _draw(keys: Tensor, wanted: Tensor, count: int) -> Tensor:
    """Up to `count` indices of wanted entries in random order, padded with -1."""
    best, indices = keys.where(wanted, -1).topk(min(count, keys.shape[-1]))
    return torch.constant_pad_nd(indices.where(best >= 0, -1), (0, count - indices.shape[-1]), -1)


def sample_boxes(
    matches: Tensor,
    count: int,
    positive_fraction: float,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """Picks `count` boxes at random, with at most `positive_fraction` of them positive.

    Shapes are fixed, and nothing waits for the device.

    Args:
        matches: `[..., N]` from `match_boxes`. Ignored boxes are never picked.
        generator: on the device of `matches`.

    Returns:
        Indices `[..., count]` of positives, then background, then -1 if there are too few boxes;
        and a mask `[..., count]` of the positives.
    """
    if matches.dim() == 0 or matches.is_floating_point() or not matches.is_signed():
        raise RuntimeError(
            f"matches has shape {list(matches.shape)} and dtype {matches.dtype}, "
            "expected signed integers of shape [..., N]"
        )
    if count < 0:
        raise ValueError(f"count is {count}, expected at least 0")
    if not 0 <= positive_fraction <= 1:
        raise ValueError(f"positive_fraction is {positive_fraction}, expected from 0 to 1")
    keys = torch.rand(
        matches.shape, generator=generator, dtype=torch.float32, device=matches.device
    )
    most_positives = int(count * positive_fraction)
    positives = _draw(keys, matches >= 0, most_positives)
    positives = torch.constant_pad_nd(positives, (0, count - most_positives), -1)
    is_positive = positives >= 0
    place = torch.arange(count, device=matches.device) - is_positive.sum(-1, keepdim=True)
    background = _draw(keys, matches == BACKGROUND, count).gather(-1, place.clamp(min=0))
    return positives.where(is_positive, background), is_positive
