"""Fast R-CNN's head (Girshick 2015, section 2): pools each RoI, then scores and refines it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.detector import Losses
from rcnn_ops.models.preparation import Batch
from rcnn_ops.models.targets import BOX_LOSS_BETA, Sample
from rcnn_ops.ops.box_iou import box_iou, paired_box_iou
from rcnn_ops.ops.boxes import box_area
from rcnn_ops.ops.decode_boxes import decode_boxes
from rcnn_ops.ops.multiscale_roi_align import multiscale_roi_align
from rcnn_ops.ops.postprocess_detections import HEAD_WEIGHTS, Detections, postprocess_detections
from rcnn_ops.ops.roi_pool import roi_pool
from rcnn_ops.ops.smooth_l1_loss import smooth_l1_loss

POOLED_SIDE = 7
_MERIT_OF_SIZE = 1.35  # lets a 9 beat its loop, which alone is a surer 0
_IOU_OF_SCORE_0, _IOU_OF_SCORE_1 = 0.3, 0.9  # so that a box that fits by 0.6 is drawn by default
_MOST_COVERED = 0.6  # of the smaller box: slanted digits that nearly touch stay under this
_RIVALS_AT_ONCE = 1024  # keeps memory linear in the detections


def classification_loss(logits: Tensor, sample: Sample) -> Tensor:
    total = functional.cross_entropy(logits.flatten(0, 1), sample.labels.flatten(), reduction="sum")
    return total / (sample.labels >= 0).sum().clamp(min=1)


def _overlap_loss(logits: Tensor, sample: Sample) -> Tensor:
    """A RoI is of its class as far as it fits its object, and for the rest it is background."""
    truths = decode_boxes(sample.deltas, sample.boxes, HEAD_WEIGHTS)
    overlaps = paired_box_iou(sample.boxes, truths)
    fit = (overlaps - _IOU_OF_SCORE_0) / (_IOU_OF_SCORE_1 - _IOU_OF_SCORE_0)
    logs, is_used = logits.log_softmax(-1), sample.labels >= 0
    own = logs.take_along_dim(sample.labels.clamp(min=0)[..., None], 2)[..., 0]
    losses = -torch.lerp(logs[..., 0], own, fit.clamp(0, 1))
    return (losses * is_used).sum() / is_used.sum().clamp(min=1)


def _deltas_of(labels: Tensor, deltas: Tensor) -> Tensor:
    """`[B, R, 4]`, from each RoI's label `[B, R]` and its deltas for all classes."""
    index = labels[..., None, None].expand(-1, -1, 1, 4)
    return deltas.unflatten(2, (-1, 4)).gather(2, index)[:, :, 0]


def detections(
    config: DetectorConfig, scores: Tensor, deltas: Tensor, proposals: Tensor, batch: Batch
) -> Detections:
    """From each proposal's scores `[B, R, C]` and deltas `[B, R, 4 * C]`."""
    limits = config.score_threshold, config.nms_threshold, config.max_detections
    found = postprocess_detections(scores, deltas, proposals, batch.sizes, *limits)
    return _without_covered(found) if config.disjoint_objects else found


def _is_beaten(found: Detections, first: int) -> Tensor:
    """Whether each box clashes with a better one among the `_RIVALS_AT_ONCE` from `first`."""
    rivals = slice(first, first + _RIVALS_AT_ONCE)
    areas = box_area(found.boxes)
    rows, columns = areas[:, rivals, None], areas[:, None]
    shared = _MOST_COVERED * torch.minimum(rows, columns)
    clashes = box_iou(found.boxes[:, rivals], found.boxes) * (rows + columns - shared) > shared

    def merit(scores: Tensor, own_areas: Tensor, other_areas: Tensor) -> Tensor:
        return scores * torch.where(own_areas > 2 * other_areas, _MERIT_OF_SIZE, 1.0)

    theirs = merit(found.scores[:, rivals, None], rows, columns)
    return (clashes & (theirs > merit(found.scores[:, None], columns, rows))).any(1)


def _without_covered(found: Detections) -> Detections:
    """Drops a box that is a better one's rival, a part of it, or a box around it."""
    scores = found.scores
    for first in range(0, scores.shape[1], _RIVALS_AT_ONCE):
        scores = scores * ~_is_beaten(found, first)
    scores, order = scores.topk(scores.shape[1])
    is_kept = scores > 0
    boxes = found.boxes.gather(1, order[..., None].expand(-1, -1, 4)) * is_kept[..., None]
    return Detections(boxes, scores, found.labels.gather(1, order) * is_kept, is_kept.sum(1))


class BoxHead(nn.Module):
    def __init__(self, config: DetectorConfig, channels: int) -> None:
        super().__init__()
        self.config = config
        classes, width = len(config.class_names) + 1, config.head_width
        self.fc6 = nn.Linear(POOLED_SIDE**2 * channels, width)  # reads row, column, channel
        self.fc7 = nn.Linear(width, width)
        self.logits = nn.Linear(width, classes)
        self.deltas = nn.Linear(width, 4 * classes)
        for layer, deviation in ((self.logits, 0.01), (self.deltas, 0.001)):
            nn.init.normal_(layer.weight, std=deviation)
            nn.init.zeros_(layer.bias)

    def forward(self, maps: list[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Logits `[B, R, C]` and deltas `[B, R, 4 * C]` for boxes `[B, R, 4]`."""
        scales = [1 / stride for stride in self.config.strides]
        if self.config.roi_context:
            margin = (boxes[..., 2:] - boxes[..., :2]) * self.config.roi_context
            boxes = boxes + torch.cat([-margin, margin], -1)
        if self.config.has_pyramid:
            options = self.config.aligned, self.config.canonical_scale
            pooled = multiscale_roi_align(maps, list(boxes), POOLED_SIDE, scales, 2, *options)
        else:
            pooled = roi_pool(maps[0], list(boxes), POOLED_SIDE, scales[0])
        hidden = self.fc7(self.fc6(pooled.permute(0, 2, 3, 1).flatten(1)).relu_()).relu_()
        hidden = hidden.unflatten(0, boxes.shape[:2]).float()
        with torch.autocast(boxes.device.type, enabled=False):  # bfloat16 would tie many scores
            return self.logits(hidden), self.deltas(hidden)

    @torch.no_grad()
    def refined(self, maps: list[Tensor], boxes: Tensor, batch: Batch) -> Tensor:
        """Each box as its likeliest class would have it, within the padded image."""
        logits, deltas = self(maps, boxes)
        own = _deltas_of(logits[..., 1:].argmax(-1) + 1, deltas)
        height, width = batch.pixels.shape[2:]
        return decode_boxes(own, boxes, HEAD_WEIGHTS, image_size=(height, width))

    def losses(self, maps: list[Tensor], sample: Sample) -> Losses:
        logits, deltas = self(maps, sample.boxes)
        own = _deltas_of(sample.labels.clamp(min=0), deltas)
        is_object = sample.labels[..., None] > 0
        regression = smooth_l1_loss(own, sample.deltas, is_object, BOX_LOSS_BETA, "sum")
        loss_of = _overlap_loss if self.config.overlap_scores else classification_loss
        return {
            "loss_classifier": loss_of(logits, sample),
            "loss_box_reg": regression / (sample.labels >= 0).sum().clamp(min=1),
        }
