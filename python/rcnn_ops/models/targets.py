"""Chooses the anchors or proposals to train on, and says what each should predict."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rcnn_ops.models.detector import Target
from rcnn_ops.ops.boxes import box_area
from rcnn_ops.ops.decode_boxes import encode_boxes
from rcnn_ops.ops.match_boxes import BACKGROUND, IGNORED, match_boxes
from rcnn_ops.ops.postprocess_detections import HEAD_WEIGHTS
from rcnn_ops.ops.sample_boxes import sample_boxes

BOX_LOSS_BETA = 1 / 9  # Faster R-CNN's sigma of 3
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
    inside = torch.zeros(len(boxes), dtype=torch.bool, device=boxes.device)
    for region in regions:
        inside |= 2 * box_area(boxes.clamp(region[:2].repeat(2), region[2:].repeat(2))) > box_area(
            boxes
        )
    return inside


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


def draw_rois(
    proposals: Tensor, targets: list[Target], count: int, background_iou: float
) -> Sample:
    """A quarter overlap an object by 0.5 or more; the rest by `background_iou` up to that."""
    samples = []
    for own, target in zip(proposals, targets, strict=True):
        boxes = torch.cat([own, target["boxes"], own.new_zeros(1, 4)])  # never none, for `draw`
        matches = match_boxes(target["boxes"], boxes, 0.5, background_iou)
        if len(
            target["boxes"]
        ):  # between the thresholds is the background here, and below is unused
            matches = matches.where(matches >= 0, BACKGROUND + IGNORED - matches)
        matches = matches.where(box_area(boxes) > 0, IGNORED)
        samples.append(draw(boxes, matches, target, count, 0.25, HEAD_WEIGHTS))
    return stack(samples)
