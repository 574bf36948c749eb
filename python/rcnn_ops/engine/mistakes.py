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
    """One image's, as indices."""

    right: NDArray[np.int64]
    wrong: NDArray[np.int64]
    """These two are of its detections."""
    missed: NDArray[np.int64]
    """Of its objects."""

    @property
    def total(self) -> int:
        return len(self.wrong) + len(self.missed)


def best_f1(
    images: Sequence[LabelledImage],
    detections: Sequence[Found],
    matches: Sequence[NDArray[np.int64]],
) -> OperatingPoint:
    """Over all classes together. The threshold is halfway to the next score."""
    scores, matched = (
        np.concatenate([found["scores"] for found in detections]),
        np.concatenate(matches),
    )
    scores, is_right = scores[matched != UNCOUNTED], matched[matched != UNCOUNTED] >= 0
    if not is_right.any():
        return OperatingPoint(0.5, 0.0, 0.0, 0.0)
    order = np.argsort(-scores, kind="stable")
    scores, right, taken = scores[order], is_right[order].cumsum(), np.arange(len(order)) + 1
    wanted, next_scores = (
        sum(int((~image.ignored).sum()) for image in images),
        np.append(scores[1:], 0),
    )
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
    labels = found["labels"].tolist()
    counts = Confusion((labels[index], labels[index]) for index in mistakes.right)
    truths, is_left = image.labels[mistakes.missed], np.ones(len(mistakes.missed), bool)
    wrong = sorted(mistakes.wrong.tolist(), key=lambda index: -found["scores"][index])
    overlaps = metrics.voc_overlaps(
        found["boxes"][wrong], torch.from_numpy(image.boxes[mistakes.missed])
    )
    for index, own in zip(wrong, overlaps.numpy(), strict=True):
        own = own * (is_left & (truths != labels[index]))
        if own.max(initial=0) >= metrics.LEAST_IOU:
            is_left[own.argmax()] = False
            counts[int(truths[own.argmax()]), labels[index]] += 1
        else:
            counts[0, labels[index]] += 1
    counts.update((label, 0) for label in truths[is_left].tolist())
    return counts
