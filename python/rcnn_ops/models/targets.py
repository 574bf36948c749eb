"""Chooses the anchors or proposals to train on, and says what each should predict."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.preparation import Target
from rcnn_ops.ops.box_iou import box_iou
from rcnn_ops.ops.boxes import box_area
from rcnn_ops.ops.decode_boxes import encode_boxes
from rcnn_ops.ops.match_boxes import BACKGROUND, IGNORED, match_boxes
from rcnn_ops.ops.postprocess_detections import HEAD_WEIGHTS
from rcnn_ops.ops.sample_boxes import sample_boxes

BOX_LOSS_BETA = 1 / 9  # Faster R-CNN's sigma of 3
_JITTER = 0.2  # the largest deviation of a jittered RoI's edges, in shares of its sides
NO_LABEL = -100  # what cross_entropy ignores


class Sample(NamedTuple):
    """Each field is `[count, ...]` for an image, or `[B, count, ...]` for a batch."""

    indices: Tensor
    boxes: Tensor
    labels: Tensor
    """0 for the background, and `NO_LABEL` where there were too few boxes."""
    deltas: Tensor
    """Meaningful where the label is positive."""


def stack(samples: Sequence[Sample]) -> Sample:
    return Sample(*map(torch.stack, zip(*samples, strict=True)))


def lies_in(boxes: Tensor, regions: Tensor) -> Tensor:
    """Whether most of each box is inside one of the regions."""
    areas = box_area(boxes)[:, None]
    iou_if_half_inside = areas / (areas + 2 * box_area(regions))
    return (box_iou(boxes, regions) > iou_if_half_inside).any(1)


def draw(
    boxes: Tensor,
    matches: Tensor,
    target: Target,
    count: int,
    positive_fraction: float,
    weights: Sequence[float],
) -> Sample:
    if len(target["ignored"]):
        matches = matches.masked_fill(
            (matches == BACKGROUND) & lies_in(boxes, target["ignored"]), IGNORED
        )
    indices, is_positive = sample_boxes(matches, count, positive_fraction)
    chosen, truth = boxes[indices], matches[indices].where(is_positive, -1)
    # Index -1 picks the extra last entry, which also serves an image without objects.
    labels = torch.constant_pad_nd(target["labels"], (0, 1))[truth].where(indices >= 0, NO_LABEL)
    deltas = encode_boxes(
        torch.constant_pad_nd(target["boxes"], (0, 0, 0, 1))[truth], chosen, weights
    )
    return Sample(indices, chosen, labels, deltas.where(is_positive[:, None], 0))


def _near_objects(target: Target, count: int) -> Tensor:
    """They give the head objects to learn from its first step on, and rare classes their share."""
    boxes, labels = target["boxes"], target["labels"]
    if not count or not len(boxes):
        return boxes[:0]
    ranked = labels.sort().values
    ends = torch.searchsorted(ranked, labels, right=True)
    of_its_class = ends - torch.searchsorted(ranked, labels)
    chosen = boxes[torch.multinomial(1 / of_its_class, count, replacement=True)]
    sides = (chosen[:, 2:] - chosen[:, :2]).repeat(1, 2)
    return chosen + sides * torch.randn_like(chosen) * torch.rand_like(chosen[:, :1]) * _JITTER


def draw_rois(proposals: Tensor, targets: list[Target], config: DetectorConfig) -> Sample:
    """Positives overlap an object by 0.5 or more; the rest by `background_iou` up to that."""
    samples, counts = [], (config.rois_per_image, config.positive_share)
    for own, target in zip(proposals, targets, strict=True):
        near, padding = _near_objects(target, config.jittered_objects), own.new_zeros(1, 4)
        boxes = torch.cat([own, target["boxes"], near, padding])  # never none, for `draw`
        matches = match_boxes(target["boxes"], boxes, 0.5, config.background_iou)
        if len(target["boxes"]):
            is_between, is_below = matches == IGNORED, matches == BACKGROUND
            matches = matches.masked_fill(is_between, BACKGROUND).masked_fill(is_below, IGNORED)
        matches = matches.where(box_area(boxes) > 0, IGNORED)
        samples.append(draw(boxes, matches, target, *counts, HEAD_WEIGHTS))
    return stack(samples)
