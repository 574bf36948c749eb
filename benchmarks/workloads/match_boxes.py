from collections.abc import Iterator
from functools import partial

import torchvision
from torch import Tensor
from torchvision.models.detection._utils import Matcher

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case


def _inputs(truths: int) -> tuple[Tensor, Tensor]:
    anchors = rcnn_ops.generate_anchors(inputs.cell_anchors(), inputs.GRIDS, inputs.STRIDES)
    return inputs.objects(truths), anchors


def _peer(truths: Tensor, anchors: Tensor) -> Tensor:
    return Matcher(0.7, 0.3, True)(torchvision.ops.box_iou(truths, anchors))


def cases() -> Iterator[Case]:
    ours = partial(
        rcnn_ops.match_boxes, high_threshold=0.7, low_threshold=0.3, allow_low_quality_matches=True
    )
    for truths in (20, 100):
        yield Case(
            f"Matching, 268,569 anchors to {truths} boxes",
            partial(_inputs, truths),
            ours,
            _peer,
            40,
            5,
        )
