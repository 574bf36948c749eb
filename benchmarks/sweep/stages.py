from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler
from torchvision.models.detection.anchor_utils import AnchorGenerator

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case
from benchmarks.sweep import op_case
from benchmarks.workloads import generate_proposals, multiscale_roi_align, postprocess_detections


def _fused() -> Iterator[Case]:
    for count, images, first in ((1, 1, 4), (100, 1, 3), (6000, 1, 2), (1000, 8, 0)):
        name = f"generate_proposals, {images} x {5 - first} levels, best {count:,}"
        yield generate_proposals.case(name, count, images, slice(first, None))
    for images, rois, classes, least in (
        (1, 1, 2, 0.0),
        (8, 300, 21, 0.05),
        (1, 300, 21, 0.0),
        (1, 1000, 1204, 0.001),
    ):
        name = f"postprocess_detections, {images} x {rois:,} x {classes:,}, above {least}"
        yield postprocess_detections.case(name, images, rois, classes, least)
    for images, count, size in ((1, 1, 7), (1, 100, 14), (4, 128, 7)):
        name = f"MultiScaleRoIAlign, {images} x {count} RoIs to {size}"
        yield (forward := multiscale_roi_align.case(name, images, count, size))
        yield replace(forward, name=f"{name}, backward", backward=True)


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


def _anchors(first: int) -> Case:
    grids, strides = inputs.GRIDS[first:], inputs.STRIDES[first:]
    generator = AnchorGenerator(((1,),) * len(grids))

    def peer(*cells: Tensor) -> Tensor:
        generator.cell_anchors = list(cells)
        return torch.cat(generator.grid_anchors(grids, [(step, step) for step in strides]))

    return op_case(
        f"generate_anchors, {len(grids)} levels",
        "generate_anchors",
        lambda: tuple(inputs.cell_anchors()[first:]),
        ours=lambda *cells: rcnn_ops.generate_anchors(cells, grids, strides),
        peer=peer,
    )


def cases() -> Iterator[Case]:
    for case in _fused():
        yield replace(case, cpu_target=1, gpu_target=1)
    for count in (2000, 268_569):
        yield op_case(
            f"sample_boxes, 256 of {count:,}",
            "sample_boxes",
            partial(_matches, count),
            ours=lambda matches, _: rcnn_ops.sample_boxes(matches, 256, 0.5),
            peer=_sample_indices,
            check=_check_counts,
        )
    yield from map(_anchors, (0, 4))
