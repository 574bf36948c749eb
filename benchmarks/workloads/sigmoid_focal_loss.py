from collections.abc import Iterator
from functools import partial

import torch
import torchvision
from torch import Tensor

import rcnn_ops
from benchmarks import peers
from benchmarks.harness import Case, both_passes, size_in_bytes


def class_inputs(
    rows: int, classes: int, dtype: torch.dtype = torch.float32
) -> tuple[Tensor, Tensor]:
    """Logits near RetinaNet's prior, and an object in one row of a hundred."""
    labels = torch.randint(classes, (rows,)).where(torch.rand(rows) < 0.01, classes)
    return (2 * torch.randn(rows, classes) - 4.6).to(dtype), labels


def one_hot(logits: Tensor, labels: Tensor) -> Tensor:
    return (labels[:, None] == torch.arange(logits.shape[1], device=labels.device)).to(logits.dtype)


def one_hot_inputs(
    rows: int, classes: int, dtype: torch.dtype = torch.float32
) -> tuple[Tensor, Tensor]:
    logits, labels = class_inputs(rows, classes, dtype)
    return logits, one_hot(logits, labels)


def _peer(logits: Tensor, targets: Tensor) -> Tensor:
    return torchvision.ops.sigmoid_focal_loss(logits, targets, reduction="sum")


def peer_from_classes(logits: Tensor, labels: Tensor) -> Tensor:
    return _peer(logits, one_hot(logits, labels))


def _bytes_moved(output: object, logits: Tensor, targets: Tensor) -> int:
    return size_in_bytes(output) + 2 * size_in_bytes(logits, targets)  # each pass reads both


def cases() -> Iterator[Case]:
    ours = partial(both_passes, partial(rcnn_ops.sigmoid_focal_loss, reduction="sum"))
    for targets, make, peer, peer_name in [
        ("one-hot", one_hot_inputs, _peer, "torchvision"),
        ("one-hot", one_hot_inputs, peers.compiled(_peer), "torch.compile"),
        ("classes", class_inputs, peers.compiled(peer_from_classes), "torch.compile"),
    ]:
        yield Case(
            f"Focal loss, 200,000 x 80, {targets}, forward and backward",
            partial(make, 200_000, 80),
            ours,
            partial(both_passes, peer),
            peer_name=peer_name,
            bytes_moved=_bytes_moved,
        )
