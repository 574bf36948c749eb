"""Draws a balanced sample of matched boxes, in plain torch."""

import torch
from torch import Tensor

from rcnn_ops.ops.match_boxes import BACKGROUND, IGNORED


def sample_boxes(
    matches: Tensor,
    count: int,
    positive_fraction: float,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """Picks positive and background boxes at random.

    Shapes are fixed, and nothing waits for the device.

    Args:
        matches: `[..., N]` from `match_boxes`. Ignored boxes are never picked.
        count: how many to pick.
        positive_fraction: the largest share of `count` that is positive.
        generator: on the device of `matches`.

    Returns:
        Indices `[..., count]` of positives, then background, then -1 if there are too few boxes;
        and a mask `[..., count]` of the positives.

    Example:
        >>> sample_boxes(torch.tensor([-1, -2, 5]), count=4, positive_fraction=0.25)
        (tensor([ 2,  0, -1, -1]), tensor([ True, False, False, False]))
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
    if matches.shape[-1] < count:
        padding = (0, count - matches.shape[-1])
        keys = torch.constant_pad_nd(keys, padding)
        matches = torch.constant_pad_nd(matches, padding, IGNORED)
    # Keys from 0 to 1 rank the background. The chosen positives go above, and all else below.
    # `signbit` is a quicker `< 0`.
    most_positives = int(count * positive_fraction)
    best, chosen = keys.masked_fill(matches.signbit(), -3).topk(most_positives, sorted=False)
    keys.masked_fill_(matches != BACKGROUND, -1).scatter_reduce_(-1, chosen, best + 2, "amax")
    best, indices = keys.topk(count)
    return indices.masked_fill_(best.signbit(), -1), best >= 2
