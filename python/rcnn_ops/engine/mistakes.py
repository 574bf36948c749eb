"""What a detector gets right and wrong at its best score threshold."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rcnn_ops.data import LabelledImage
from rcnn_ops.engine import metrics
from rcnn_ops.engine.metrics import UNCOUNTED, WRONG, Found

Confusion = collections.Counter[tuple[int, int]]
"""Counts by true label and detected label, where 0 is no object, or no detection."""


class OperatingPoint(NamedTuple):
    threshold: float
    f1: float
    precision: float
    recall: float


class Mistakes(NamedTuple):
    """One image's: indices of its right and wrong detections, and of its missed objects."""

    right: NDArray[np.int64]
    wrong: NDArray[np.int64]
    missed: NDArray[np.int64]

    @property
    def total(self) -> int:
        return len(self.wrong) + len(self.missed)


def best_f1(
    images: Sequence[LabelledImage],
    detections: Sequence[Found],
    matches: Sequence[NDArray[np.int64]],
) -> OperatingPoint:
    """Over all classes together. The threshold is halfway to the next score."""
    scores = np.concatenate([found["scores"] for found in detections])
    matched = np.concatenate(matches)
    scores, is_right = scores[matched != UNCOUNTED], matched[matched != UNCOUNTED] >= 0
    if not is_right.any():
        return OperatingPoint(0.5, 0.0, 0.0, 0.0)
    order = np.argsort(-scores, kind="stable")
    scores, right, taken = scores[order], is_right[order].cumsum(), np.arange(len(order)) + 1
    wanted = sum(int((~image.ignored).sum()) for image in images)
    next_scores = np.pad(scores[1:], (0, 1))
    f1 = np.where(scores > next_scores, 2 * right / (taken + wanted), 0)  # equal scores go together
    best = int(f1.argmax())
    threshold = (float(scores[best]) + float(next_scores[best])) / 2
    return OperatingPoint(
        threshold, float(f1[best]), float(right[best] / taken[best]), float(right[best] / wanted)
    )


def mistakes_in(
    image: LabelledImage, found: Found, matches: NDArray[np.int64], threshold: float
) -> Mistakes:
    is_kept = found["scores"].double().numpy() >= threshold
    right = np.flatnonzero(is_kept & (matches >= 0))
    missed = np.setdiff1d(np.flatnonzero(~image.ignored), matches[right])
    return Mistakes(right, np.flatnonzero(is_kept & (matches == WRONG)), missed)


def confusion_in(image: LabelledImage, found: Found, mistakes: Mistakes) -> Confusion:
    """A wrong detection on a missed object of another class is one mistake, not two."""
    labels, scores = found["labels"].numpy(), found["scores"].numpy()
    wrong = mistakes.wrong[np.argsort(-scores[mistakes.wrong], kind="stable")]
    truths, missed = image.labels[mistakes.missed], torch.from_numpy(image.boxes[mistakes.missed])
    overlaps = metrics.voc_overlaps(found["boxes"][wrong], missed).numpy()
    overlaps[labels[wrong, None] == truths] = 0

    objects, is_left = np.zeros(len(wrong), np.int64), np.ones(len(truths), bool)
    for row in np.flatnonzero((overlaps >= metrics.LEAST_IOU).any(1)):
        own = overlaps[row] * is_left
        if own.max() >= metrics.LEAST_IOU:
            objects[row], is_left[own.argmax()] = truths[own.argmax()], False
    counts = Confusion((label, label) for label in labels[mistakes.right].tolist())
    counts.update(zip(objects.tolist(), labels[wrong].tolist(), strict=True))
    counts.update((label, 0) for label in truths[is_left].tolist())
    return counts
