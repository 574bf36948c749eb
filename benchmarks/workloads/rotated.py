"""Rotated boxes. Recent versions of torchvision have their IoU, without a gradient."""

from collections.abc import Iterator
from functools import partial

import torch
import torchvision
from torch import Tensor

import rcnn_ops
from benchmarks import inputs, peers, rotated_inputs
from benchmarks.checks import check_nearly_all
from benchmarks.harness import Case, both_passes
from rcnn_ops import reference

_iou = partial(rcnn_ops.box_iou, fmt="cxcywhr")
_nms = partial(rcnn_ops.nms, fmt="cxcywhr")


def _boxes(rows: int, columns: int) -> tuple[Tensor, Tensor]:
    return rotated_inputs.clustered(rows), rotated_inputs.objects(columns)


def _candidates(count: int) -> tuple[Tensor, Tensor, float]:
    return rotated_inputs.clustered(count), inputs.distinct_scores(count), 0.5


def _loss(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return rcnn_ops.paired_box_iou(boxes1, boxes2, fmt="cxcywhr").sum()


def _plain_loss(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return reference.paired_box_iou(boxes1, boxes2, fmt="cxcywhr").sum()


def cases() -> Iterator[Case]:
    if hasattr(torch.ops.torchvision, "box_iou_rotated"):
        peer = partial(torchvision.ops.box_iou, fmt="cxcywhr")
        for rows, columns in ((30, 30), (2000, 200)):
            name = f"Rotated IoU, {rows:,} x {columns}"
            yield Case(name, partial(_boxes, rows, columns), _iou, peer, check_nearly_all)
    yield Case(
        "Rotated IoU, 2,000 x 200",
        partial(_boxes, 2000, 200),
        _iou,
        peers.powerboxes_rotated_iou,
        check=lambda iou, distance: check_nearly_all(iou, 1 - torch.from_numpy(distance).float()),
        peer_name="powerboxes",
    )
    compiled = peers.compiled(partial(reference.box_iou, fmt="cxcywhr"))
    for rows, columns in ((2000, 200), (200_000, 50)):
        name = f"Rotated IoU, {rows:,} x {columns}"
        yield Case(name, partial(_boxes, rows, columns), _iou, compiled, peer_name="torch.compile")
    yield Case(
        "Rotated IoU, 200,000 pairs, forward and backward",
        lambda: rotated_inputs.clustered(400_000, 1).chunk(2),
        partial(both_passes, _loss),
        partial(both_passes, peers.compiled(_plain_loss)),
        check=check_nearly_all,
        peer_name="torch.compile",
    )
    for count in (2000, 10_000):
        name = f"Rotated NMS, {count:,} boxes"
        yield Case(
            name,
            partial(_candidates, count),
            _nms,
            peers.powerboxes_rotated_nms,
            peer_name="powerboxes",
        )
