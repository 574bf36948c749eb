from collections.abc import Iterator
from functools import partial

import torchvision
from torch import Tensor

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case


def _boxes(rows: int, columns: int) -> tuple[Tensor, Tensor]:
    return inputs.clustered(rows), inputs.objects(columns)


def cases() -> Iterator[Case]:
    plain = rcnn_ops.box_iou, torchvision.ops.box_iou
    for rows, columns, target in [(30, 30, 8), (2000, 50, 15), (200_000, 50, 30)]:
        yield Case(f"IoU, {rows:,} x {columns}", partial(_boxes, rows, columns), *plain, target, 5)
    generalized = rcnn_ops.generalized_box_iou, torchvision.ops.generalized_box_iou
    yield Case("GIoU, 2,000 x 50", partial(_boxes, 2000, 50), *generalized)
    yield Case("GIoU, 2,000 x 50, backward", partial(_boxes, 2000, 50), *generalized, backward=True)
    loss = rcnn_ops.complete_box_iou_loss, torchvision.ops.complete_box_iou_loss
    pairs = partial(_boxes, 10_000, 10_000)
    yield Case("CIoU loss, 10,000 pairs", pairs, *loss)
    yield Case("CIoU loss, 10,000 pairs, backward", pairs, *loss, backward=True)
