from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler
from torchvision.models.detection.anchor_utils import AnchorGenerator

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case


def _matches(count: int) -> tuple[Tensor, Tensor]:
    """And the same as torchvision's labels, which are one higher."""
    matches = torch.tensor([0.05, 0.94, 0.01]).multinomial(count, replacement=True) - 2
    return matches, matches + 1


def _sample_indices(_: Tensor, labels: Tensor) -> list[Tensor]:
    masks = BalancedPositiveNegativeSampler(256, 0.5)([labels])
    return [torch.where(mask)[0] for (mask,) in masks]


def _check_counts(ours: Any, theirs: Any) -> None:
    indices, is_positive = ours
    assert [is_positive.sum(), (indices[~is_positive] >= 0).sum()] == [*map(len, theirs)]


def sampling(count: int) -> Case:
    def ours(matches: Tensor, _: Tensor) -> Any:
        return rcnn_ops.sample_boxes(matches, 256, 0.5)

    name = f"Sampling 256 of {count:,} anchors"
    return Case(name, partial(_matches, count), ours, _sample_indices, _check_counts)


def generating(first_level: int) -> Case:
    grids, strides = inputs.GRIDS[first_level:], inputs.STRIDES[first_level:]
    generator = AnchorGenerator(((1,),) * len(grids))

    def peer(*cells: Tensor) -> Tensor:
        generator.cell_anchors = list(cells)
        return torch.cat(generator.grid_anchors(grids, [(step, step) for step in strides]))

    return Case(
        f"Anchors of {len(grids)} of 5 levels" if first_level else "Anchors of 5 levels",
        lambda: tuple(inputs.cell_anchors()[first_level:]),
        lambda *cells: rcnn_ops.generate_anchors(cells, grids, strides),
        peer,
    )


def cases() -> Iterator[Case]:
    both = rcnn_ops.make_cell_anchors, AnchorGenerator().generate_anchors
    yield Case("Anchors of a cell", lambda: ([32.0, 64.0, 128.0], [0.5, 1.0, 2.0]), *both)
    yield generating(first_level=0)
    yield sampling(268_569)
