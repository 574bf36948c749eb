from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.roi_heads import RoIHeads

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case, assert_close, size_in_bytes

SIZES = [(inputs.HEIGHT, inputs.WIDTH)]
ROIS, CLASSES = 1000, 91


def _inputs() -> tuple[Tensor, Tensor, Tensor]:
    """About half of the RoIs pass the threshold for one of a few classes."""
    logits = torch.randn(ROIS, CLASSES)
    logits[:, 0] += 7
    logits[torch.arange(ROIS), torch.randint(1, 9, (ROIS,))] += 4 + 2 * torch.randn(ROIS)
    return logits, torch.randn(ROIS, 4 * CLASSES), inputs.clustered(ROIS)


def _ours(logits: Tensor, deltas: Tensor, proposals: Tensor) -> tuple[Tensor, ...]:
    return rcnn_ops.postprocess_detections(
        logits.softmax(-1)[None], deltas[None], proposals[None], SIZES
    )


def _check(ours: Any, theirs: Any) -> None:
    *padded, (count,) = ours
    assert_close([one[0, :count] for one in padded], theirs)


def cases() -> Iterator[Case]:
    heads = RoIHeads(None, None, None, 0.5, 0.5, 512, 0.25, None, 0.05, 0.5, 100)
    yield Case(
        "Post-processing, 1,000 RoIs x 91 classes",
        _inputs,
        _ours,
        lambda logits, deltas, boxes: heads.postprocess_detections(logits, deltas, [boxes], SIZES),
        cpu_target=10,
        gpu_target=5,
        check=_check,
        bytes_moved=lambda output, logits, _, boxes: size_in_bytes(output, logits, boxes),
    )
