from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import rpn

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case, assert_close, size_in_bytes

SIZES = [(inputs.HEIGHT, inputs.WIDTH)]


def _inputs() -> tuple[Any, ...]:
    """As a trained network's outputs: logits are highest where anchors overlap an object."""
    cells, counts = inputs.cell_anchors(), [3 * rows * columns for rows, columns in inputs.GRIDS]
    anchors = rcnn_ops.generate_anchors(cells, inputs.GRIDS, inputs.STRIDES)
    merit = rcnn_ops.box_iou(anchors, inputs.objects(20)).amax(1) + 0.1 * torch.rand(len(anchors))
    logits = merit.argsort().argsort() * (20 / len(anchors)) - 19  # far enough apart not to tie
    objectness = [
        level.view(1, *grid, 3).permute(0, 3, 1, 2).contiguous()
        for level, grid in zip(logits.split(counts), inputs.GRIDS, strict=True)
    ]
    return objectness, [0.1 * torch.randn(1, 12, *grid) for grid in inputs.GRIDS], cells, anchors


def _ours(count: int, objectness: Any, deltas: Any, cells: Any, _: Tensor) -> tuple[Tensor, ...]:
    return rcnn_ops.generate_proposals(
        objectness, deltas, cells, inputs.STRIDES, SIZES, count, count
    )


def _peer(network: Any, objectness: Any, deltas: Any, _: Any, anchors: Tensor) -> Any:
    """What torchvision's network does after its head. Its anchors are made beforehand."""
    counts = [level[0].numel() for level in objectness]
    logits, flat_deltas = rpn.concat_box_prediction_layers(objectness, deltas)
    boxes = network.box_coder.decode(flat_deltas, [anchors]).view(1, -1, 4)
    return network.filter_proposals(boxes, logits, SIZES, counts)


def _check(ours: Any, theirs: Any) -> None:
    boxes, scores, (count,) = ours
    assert_close((boxes[0, :count], scores[0, :count]), theirs)


def _bytes_moved(output: Any, objectness: Any, *_: Any) -> int:
    return size_in_bytes(output, objectness)


def cases() -> Iterator[Case]:
    for count in (1000, 2000):
        top = {"testing": count}
        network = rpn.RegionProposalNetwork(None, None, 0.7, 0.3, 256, 0.5, top, top, 0.7).eval()
        name = f"Proposals, 5 levels, best {count:,}"
        both = partial(_ours, count), partial(_peer, network)
        yield Case(name, _inputs, *both, 10, 5, _check, bytes_moved=_bytes_moved)
