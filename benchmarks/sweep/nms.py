from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case
from benchmarks.sweep import op_case


def _disjoint(count: int) -> Tensor:
    corners = torch.stack([torch.arange(count) % 100, torch.arange(count) // 100], 1) * 10.0
    return torch.cat([corners, corners + 9], 1)


def _nms_inputs(make: Callable[[int], Tensor], count: int, groups: int = 0) -> tuple[Any, ...]:
    boxes = make(count).round()
    ids = [torch.randint(groups, (count,))] if groups else []
    return boxes, inputs.distinct_scores(count).to(boxes), *ids, 0.5


def _check_kept(kept: Tensor, arguments: tuple[Tensor, Tensor, float]) -> None:
    """No peer finishes at this size. A box is kept just if no better kept box overlaps it."""
    boxes, scores, threshold = arguments
    some = torch.arange(50, device=boxes.device) * (len(boxes) // 50)
    overlaps = torchvision.ops.box_iou(boxes[some], boxes[kept]) > threshold
    is_dropped = (overlaps & (scores[kept] > scores[some, None])).any(1)
    assert torch.equal(torch.isin(some, kept), ~is_dropped)


def _many_scattered(count: int) -> Case:
    make = partial(_nms_inputs, partial(inputs.scattered, extent=45 * count**0.5), count)
    name = f"NMS, {count:,} scattered boxes"
    return Case(name, make, rcnn_ops.nms, lambda *given: given, _check_kept, peer_name=None)


def cases() -> Iterator[Case]:
    kinds: dict[str, Callable[[int], Tensor]] = {
        "identical": lambda count: inputs.objects(1).repeat(count, 1),
        "disjoint": _disjoint,
        "4 to 4,000 px": inputs.mixed_sizes,
        "float64": lambda count: inputs.clustered(count).double(),
    }
    for count in (1, 10):
        yield op_case(f"NMS, {count} boxes", "nms", partial(_nms_inputs, inputs.clustered, count))
    for kind, make in kinds.items():
        for count in (300, 10_000):
            yield op_case(f"NMS, {count:,} boxes, {kind}", "nms", partial(_nms_inputs, make, count))
    yield op_case(
        "NMS, 1,000,000 boxes, identical", "nms", partial(_nms_inputs, kinds["identical"], 10**6)
    )
    for count, groups in ((30, 5), (5000, 1), (5000, 1203), (100_000, 1203)):
        make_grouped = partial(_nms_inputs, inputs.clustered, count, groups)
        yield op_case(
            f"Batched NMS, {count:,} boxes, {groups:,} groups", "batched_nms", make_grouped
        )
    yield _many_scattered(100_000)
    yield _many_scattered(1_000_000)
