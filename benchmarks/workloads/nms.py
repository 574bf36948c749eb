from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import rcnn_ops
from benchmarks import inputs, peers
from benchmarks.checks import assert_close_when_trimmed
from benchmarks.harness import Case


def _candidates(count: int, threshold: float) -> tuple[Any, ...]:
    return inputs.clustered(count), inputs.distinct_scores(count), threshold


def _grouped(count: int, groups: int) -> tuple[Any, ...]:
    # On whole pixels, torchvision's trick of shifting each group apart is exact.
    boxes, scores, threshold = _candidates(count, 0.5)
    return boxes.round(), scores, torch.randint(groups, (count,)), threshold


def _sparse(count: int) -> tuple[Tensor, Tensor, float]:
    return inputs.scattered(count), inputs.distinct_scores(count), 0.5


def _batch(images: int, count: int) -> tuple[Tensor, ...]:
    columns = zip(*(_grouped(count, 80)[:3] for _ in range(images)), strict=True)
    return tuple(torch.stack(column) for column in columns)


def _padded(boxes: Tensor, scores: Tensor, idxs: Tensor) -> tuple[Tensor, Tensor]:
    """With room for every box, since the peer cannot stop early."""
    return rcnn_ops.nms_padded(boxes, scores, 0.5, scores.shape[1], idxs)


def _one_by_one(*batch: Tensor) -> list[Tensor]:
    return [torchvision.ops.batched_nms(*image, 0.5) for image in zip(*batch, strict=True)]


def cases() -> Iterator[Case]:
    plain = rcnn_ops.nms, torchvision.ops.nms
    yield Case("NMS, 100 boxes", partial(_candidates, 100, 0.5), *plain)
    yield Case("NMS, 1,000 boxes", partial(_candidates, 1000, 0.5), *plain)
    yield Case("NMS, 6,000 boxes", partial(_candidates, 6000, 0.7), *plain)
    yield Case("NMS, 20,000 scattered boxes", partial(_sparse, 20_000), *plain)
    batched = rcnn_ops.batched_nms, torchvision.ops.batched_nms
    yield Case("Batched NMS, 20,000 boxes, 80 groups", partial(_grouped, 20_000, 80), *batched)
    name = "Padded NMS, 8 x 8,400 boxes, 80 groups"
    yield Case(name, partial(_batch, 8, 8400), _padded, _one_by_one, assert_close_when_trimmed)

    for count, threshold in ((300, 0.5), (1000, 0.5), (1400, 0.6), (6000, 0.7), (20_000, 0.5)):
        make = partial(_candidates, count, threshold)
        yield Case(
            f"NMS, {count:,} boxes", make, rcnn_ops.nms, peers.openvino_nms, peer_name="OpenVINO"
        )
    name = "NMS, 50,000 scattered boxes"
    yield Case(name, partial(_sparse, 50_000), rcnn_ops.nms, peers.lsnms_nms, peer_name="lsnms")
