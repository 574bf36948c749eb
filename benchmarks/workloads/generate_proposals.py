from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import rpn

import rcnn_ops
from benchmarks import inputs
from benchmarks.checks import assert_close_when_trimmed
from benchmarks.harness import Case, size_in_bytes


def _inputs(images: int, levels: slice) -> tuple[Any, ...]:
    """As a trained network's outputs: logits are highest where anchors overlap an object."""
    cells, grids = inputs.cell_anchors()[levels], inputs.GRIDS[levels]
    strides = inputs.STRIDES[levels]
    anchors = rcnn_ops.generate_anchors(cells, grids, strides)
    overlaps = rcnn_ops.box_iou(anchors, inputs.objects(20 * images).view(images, -1, 4))
    merit = overlaps.amax(2) + 0.1 * torch.rand(images, len(anchors))
    logits = merit.argsort().argsort() * (20 / len(anchors)) - 19  # far enough apart not to tie
    objectness = [
        level.view(images, *grid, 3).permute(0, 3, 1, 2).contiguous()
        for level, grid in zip(logits.split([3 * a * b for a, b in grids], 1), grids, strict=True)
    ]
    return (
        objectness,
        [0.1 * torch.randn(images, 12, *grid) for grid in grids],
        cells,
        strides,
        anchors,
    )


def _ours(
    count: int, objectness: Any, deltas: Any, cells: Any, strides: Any, _: Tensor
) -> tuple[Tensor, ...]:
    sizes = [inputs.SIZE] * len(objectness[0])
    return rcnn_ops.generate_proposals(objectness, deltas, cells, strides, sizes, count, count)


def _peer(network: Any, objectness: Any, deltas: Any, *rest: Any) -> Any:
    """What torchvision's network does after its head. Its anchors are made beforehand."""
    images, counts = len(objectness[0]), [level[0].numel() for level in objectness]
    logits, flat_deltas = rpn.concat_box_prediction_layers(objectness, deltas)
    boxes = network.box_coder.decode(flat_deltas, [rest[-1]] * images).view(images, -1, 4)
    return network.filter_proposals(boxes, logits, [inputs.SIZE] * images, counts)


def _bytes_moved(output: Any, objectness: Any, *_: Any) -> int:
    return size_in_bytes(output, objectness)


def case(name: str, count: int, images: int = 1, levels: slice = slice(None)) -> Case:
    top = {"testing": count}
    network = rpn.RegionProposalNetwork(None, None, 0.7, 0.3, 256, 0.5, top, top, 0.7).eval()
    both = partial(_ours, count), partial(_peer, network)
    return Case(
        name,
        partial(_inputs, images, levels),
        *both,
        assert_close_when_trimmed,
        bytes_moved=_bytes_moved,
    )


def cases() -> Iterator[Case]:
    for count in (1000, 2000):
        yield case(f"Proposals, 5 levels, best {count:,}", count)
