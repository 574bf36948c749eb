from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.roi_heads import RoIHeads

import rcnn_ops
from benchmarks import inputs
from benchmarks.checks import assert_close_when_trimmed
from benchmarks.harness import Case, size_in_bytes


def _inputs(images: int, rois: int, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """About half of the RoIs pass the threshold for one of a few classes."""
    total = images * rois
    logits = torch.randn(total, classes)
    logits[:, 0] += 7
    logits[torch.arange(total), torch.randint(1, min(classes, 9), (total,))] += 4 + 2 * torch.randn(
        total
    )
    return (
        logits.view(images, rois, -1),
        torch.randn(images, rois, 4 * classes),
        inputs.clustered(total).view(images, rois, 4),
    )


def _ours(
    threshold: float, logits: Tensor, deltas: Tensor, proposals: Tensor
) -> tuple[Tensor, ...]:
    return rcnn_ops.postprocess_detections(
        logits.softmax(-1), deltas, proposals, [inputs.SIZE] * len(logits), threshold
    )


def _peer(heads: Any, logits: Tensor, deltas: Tensor, proposals: Tensor) -> Any:
    return heads.postprocess_detections(
        logits.flatten(0, 1), deltas.flatten(0, 1), list(proposals), [inputs.SIZE] * len(logits)
    )


def case(name: str, images: int, rois: int, classes: int, threshold: float = 0.05) -> Case:
    heads = RoIHeads(None, None, None, 0.5, 0.5, 512, 0.25, None, threshold, 0.5, 100)
    return Case(
        name,
        partial(_inputs, images, rois, classes),
        partial(_ours, threshold),
        partial(_peer, heads),
        check=assert_close_when_trimmed,
        bytes_moved=lambda output, logits, _, boxes: size_in_bytes(output, logits, boxes),
    )


def cases() -> Iterator[Case]:
    yield case("Post-processing, 1,000 RoIs x 91 classes", 1, 1000, 91)
