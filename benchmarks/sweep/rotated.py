"""Rotated boxes, for which no peer runs on every device."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import rcnn_ops
from benchmarks import inputs, rotated_inputs
from benchmarks.checks import assert_close, check_nearly_all, roughly_close
from benchmarks.harness import Case
from benchmarks.sweep import op_case
from rcnn_ops import reference


def _pair(rows: int, columns: int, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    return rotated_inputs.clustered(rows).to(dtype), rotated_inputs.objects(columns).to(dtype)


def _to_match(truths: int, count: int) -> tuple[Any, ...]:
    return *_pair(truths, count), 0.5, 0.4, True


def _candidates(layout: str, count: int) -> tuple[Tensor, Tensor, float]:
    return getattr(rotated_inputs, layout)(count), inputs.distinct_scores(count), 0.5


def _case(op: str, size: str, make: Any, **options: Any) -> Case:
    ours, peer = (partial(getattr(package, op), fmt="cxcywhr") for package in (rcnn_ops, reference))
    options = {"ours": ours, "peer": peer, "check": check_nearly_all} | options
    return op_case(f"{op}, rotated, {size}", op, make, peer_name=None, **options)


def _nms_on_the_matrix(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """The usual way without a kernel: all IoUs on the device, and the greedy pass on the host."""
    order = scores.argsort(descending=True)
    suppresses = (rcnn_ops.box_iou(boxes[order], boxes[order], "cxcywhr") > threshold).cpu().numpy()
    kept, lost = [], suppresses[0] & False
    for rank, row in enumerate(suppresses):
        if not lost[rank]:
            kept.append(rank)
            lost |= row
    return order[kept]


def cases() -> Iterator[Case]:
    for rows, columns in ((1, 1), (1, 10**5), (10**5, 1), (10**5, 3), (500, 500)):
        make, size = partial(_pair, rows, columns), f"{rows:,} x {columns:,}"
        yield _case("box_iou", size, make)
        yield _case("box_iou", f"{size}, backward", make, backward=True, check=roughly_close)
    yield _case("box_iou", "1,000 x 100, torch.float64", partial(_pair, 1000, 100, torch.float64))
    for count in (1, 10**5):
        yield _case("paired_box_iou", f"{count:,}", partial(_pair, count, count))
    for truths, count in ((1, 1), (5, 10**5), (500, 500)):
        yield _case("match_boxes", f"{count:,} to {truths:,}", partial(_to_match, truths, count))
    for layout, count in (("clustered", 2), ("clustered", 5000), ("scattered", 5000)):
        candidates = partial(_candidates, layout, count)
        yield _case(
            "nms", f"{count:,} {layout}", candidates, peer=_nms_on_the_matrix, check=assert_close
        )
