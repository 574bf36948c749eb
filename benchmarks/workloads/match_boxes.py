from collections.abc import Iterator
from functools import partial

import torch
import torchvision
from torch import Tensor
from torchvision.models.detection._utils import Matcher

import rcnn_ops
from benchmarks import inputs, peers
from benchmarks.harness import Case


def _inputs(truths: int) -> tuple[Tensor, Tensor]:
    anchors = rcnn_ops.generate_anchors(inputs.cell_anchors(), inputs.GRIDS, inputs.STRIDES)
    return inputs.objects(truths), anchors


def _peer(truths: Tensor, anchors: Tensor) -> Tensor:
    return Matcher(0.7, 0.3, True)(torchvision.ops.box_iou(truths, anchors))


def _formula(truths: Tensor, anchors: Tensor) -> Tensor:
    """Unlike torchvision's matcher, which indexes by masks, this compiles as one graph."""
    overlaps = torchvision.ops.box_iou(truths, anchors)
    best, matches = overlaps.max(0)
    rescued = (overlaps == overlaps.amax(1, keepdim=True)).any(0)
    return matches.where(rescued | (best >= 0.7), torch.where(best < 0.3, -1, -2))


def _check_mostly(ours: Tensor, theirs: Tensor) -> None:
    """Compiled code rounds otherwise, which breaks some ties."""
    assert (ours != theirs).float().mean() < 1e-3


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
        )
    name, compiled = "Matching, 268,569 anchors to 100 boxes", peers.compiled(_formula)
    yield Case(
        name, partial(_inputs, 100), ours, compiled, check=_check_mostly, peer_name="torch.compile"
    )
