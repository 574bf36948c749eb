from collections.abc import Iterator
from functools import partial

import torchvision
from torch import Tensor

import rcnn_ops
from benchmarks import inputs, peers
from benchmarks.checks import check_distance
from benchmarks.harness import Case, both_passes
from rcnn_ops import reference


def _boxes(rows: int, columns: int) -> tuple[Tensor, Tensor]:
    return inputs.clustered(rows), inputs.objects(columns)


def _formula(kind: str, boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Unlike torchvision's losses, which index by a mask, this compiles as one graph."""
    return reference.box_iou_loss(boxes1, boxes2, kind).mean()


def _paired_formula(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    low, high = boxes1[:, :2].maximum(boxes2[:, :2]), boxes1[:, 2:].minimum(boxes2[:, 2:])
    shared = (high - low).clamp(min=0).prod(1)
    return shared / (torchvision.ops.box_area(boxes1) + torchvision.ops.box_area(boxes2) - shared)


def cases() -> Iterator[Case]:
    plain = rcnn_ops.box_iou, torchvision.ops.box_iou
    for rows, columns in (30, 30), (2000, 50), (200_000, 50), (200_000, 100):
        yield Case(f"IoU, {rows:,} x {columns}", partial(_boxes, rows, columns), *plain)
    generalized = rcnn_ops.generalized_box_iou, torchvision.ops.generalized_box_iou
    yield Case("GIoU, 2,000 x 50", partial(_boxes, 2000, 50), *generalized)
    yield Case("GIoU, 2,000 x 50, backward", partial(_boxes, 2000, 50), *generalized, backward=True)
    distance = rcnn_ops.distance_box_iou, torchvision.ops.distance_box_iou
    yield Case("DIoU, 2,000 x 50", partial(_boxes, 2000, 50), *distance)
    complete = rcnn_ops.complete_box_iou, torchvision.ops.complete_box_iou
    yield Case("CIoU, 2,000 x 50", partial(_boxes, 2000, 50), *complete)
    pairs = partial(_boxes, 10_000, 10_000)
    loss = rcnn_ops.distance_box_iou_loss, torchvision.ops.distance_box_iou_loss
    yield Case("DIoU loss, 10,000 pairs", pairs, *loss)
    loss = rcnn_ops.complete_box_iou_loss, torchvision.ops.complete_box_iou_loss
    yield Case("CIoU loss, 10,000 pairs", pairs, *loss)
    yield Case("CIoU loss, 10,000 pairs, backward", pairs, *loss, backward=True)
    paired = rcnn_ops.paired_box_iou, peers.compiled(_paired_formula)
    yield Case("IoU, 10,000 pairs", pairs, *paired, peer_name="torch.compile")

    ours, compiled = rcnn_ops.box_iou, peers.compiled(torchvision.ops.box_iou)
    yield Case(
        "IoU, 2,000 x 50",
        partial(_boxes, 2000, 50),
        ours,
        peers.powerboxes_iou,
        check=check_distance,
        peer_name="powerboxes",
    )
    yield Case(
        "IoU, 200,000 x 50",
        partial(_boxes, 200_000, 50),
        ours,
        compiled,
        peer_name="torch.compile",
    )
    losses = {"GIoU": rcnn_ops.generalized_box_iou_loss, "CIoU": rcnn_ops.complete_box_iou_loss}
    for kind, function in losses.items():
        own, formula = partial(function, reduction="mean"), partial(_formula, kind.lower())
        both = partial(both_passes, own), partial(both_passes, peers.compiled(formula))
        name = f"{kind} loss, 200,000 pairs, forward and backward"
        yield Case(name, partial(_boxes, 200_000, 200_000), *both, peer_name="torch.compile")
