"""How our result is compared with a peer's, before either is timed."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


def assert_close(ours: Any, theirs: Any, share: float = 1e-4) -> None:
    """To within that share of the largest value."""
    for a, b in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        scale = float(b.detach().abs().max()) if b.is_floating_point() and b.numel() else 0
        torch.testing.assert_close(a, b, rtol=0, atol=share * scale)


def assert_close_when_trimmed(ours: Any, theirs: Any) -> None:
    """Ours are padded batches, then their counts; theirs are lists of one tensor per image."""
    *padded, counts = ours
    assert_close([[row[:n] for row, n in zip(one, counts, strict=True)] for one in padded], theirs)


def roughly_close(ours: Any, theirs: Any) -> None:
    """For half precision, in which the peers also compute."""
    for a, b in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        assert (a.double() - b.double()).norm() <= 0.05 * b.double().norm()


def check_distance(iou: Tensor, distance: Any) -> None:
    assert_close(iou, 1 - torch.from_numpy(distance).float())


def check_nearly_all(ours: Any, theirs: Any) -> None:
    """For rotated boxes, of which every peer gets a few wrong in float32."""
    for a, b in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        differs = (a - b).abs() > 1e-4 * b.abs().max()
        assert a.isfinite().all()
        assert differs.float().mean() <= 1e-3, f"{int(differs.sum())} of {a.numel()} differ"
