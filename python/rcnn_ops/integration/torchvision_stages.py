"""torchvision's proposal network and RoI heads, on the fused ops.

`accelerate` changes a model's stages to these classes in place. They add no state, and draw samples
with the model's own sampler, so a seed gives the same losses as before.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection import roi_heads, rpn
from torchvision.models.detection.image_list import ImageList

from rcnn_ops.ops.anchors import generate_anchors
from rcnn_ops.ops.boxes import at_least_float32
from rcnn_ops.ops.decode_boxes import encode_boxes
from rcnn_ops.ops.generate_proposals import generate_proposals
from rcnn_ops.ops.match_boxes import IGNORED, match_boxes
from rcnn_ops.ops.postprocess_detections import postprocess_detections
from rcnn_ops.ops.smooth_l1_loss import smooth_l1_loss

Targets = list[dict[str, Tensor]]
Losses = dict[str, Tensor]

_BETA = 1 / 9  # torchvision's, in both stages


def _match(matcher: Any, gt_boxes: Tensor, boxes: Tensor) -> Tensor:
    thresholds = matcher.high_threshold, matcher.low_threshold
    return match_boxes(gt_boxes, boxes, *thresholds, matcher.allow_low_quality_matches)


def _trim(padded: Tensor, counts: list[int]) -> list[Tensor]:
    return [rows[:count] for rows, count in zip(padded, counts, strict=True)]


class FusedRegionProposalNetwork(rpn.RegionProposalNetwork):
    def forward(
        self, images: ImageList, features: dict[str, Tensor], targets: Targets | None = None
    ) -> tuple[list[Tensor], Losses]:
        objectness, deltas = self.head(list(features.values()))
        grids = [level.shape[-2:] for level in objectness]
        # The weights were trained with this stride: 61, not 64, for 800 px and 13 cells.
        height, width = images.tensors.shape[-2:]
        strides = [(height // rows, width // columns) for rows, columns in grids]
        cells = self._cell_anchors(objectness[0].device)
        boxes, _, counts = generate_proposals(
            *(objectness, deltas, cells, strides, images.image_sizes),
            *(self.pre_nms_top_n(), self.post_nms_top_n(), self.nms_thresh, self.score_thresh),
            *(self.min_size, self.box_coder.weights, self.box_coder.bbox_xform_clip),
        )
        if not self.training:
            # Empty boxes give no detections, so a compiler can keep the padded, fixed shape.
            keep_padding = torch.compiler.is_compiling() or torch.jit.is_tracing()
            return list(boxes) if keep_padding else _trim(boxes, counts.tolist()), {}
        if targets is None:
            raise ValueError("targets is None, expected one per image in training")
        losses = self._losses(objectness, deltas, generate_anchors(cells, grids, strides), targets)
        return _trim(boxes, counts.tolist()), losses

    def _cell_anchors(self, device: torch.device) -> list[Tensor]:
        generator = self.anchor_generator
        if generator.cell_anchors[0].device != device:
            generator.set_cell_anchors(torch.float32, device)
        return list(generator.cell_anchors)

    def _losses(
        self, objectness: list[Tensor], deltas: list[Tensor], anchors: Tensor, targets: Targets
    ) -> Losses:
        matches = [_match(self.proposal_matcher, one["boxes"], anchors) for one in targets]
        labels = [(own + 1).clamp(max=1) for own in matches]  # 1, 0, or -1 for ignored
        positives, negatives = (
            [mask.nonzero()[:, 0] for mask in masks] for masks in self.fg_bg_sampler(labels)
        )
        wanted = torch.cat(
            [
                encode_boxes(one["boxes"][own[chosen]], anchors[chosen], self.box_coder.weights)
                for one, own, chosen in zip(targets, matches, positives, strict=True)
            ]
        )
        # Positives first, as indices into the whole batch.
        sampled = torch.cat(
            [
                own + i * len(anchors)
                for side in (positives, negatives)
                for i, own in enumerate(side)
            ]
        )
        logits, deltas_per_anchor = rpn.concat_box_prediction_layers(objectness, deltas)
        logits = at_least_float32(logits[sampled, 0])
        is_object = torch.arange(len(sampled), device=logits.device) < len(wanted)
        predicted = deltas_per_anchor[sampled[: len(wanted)]]
        return {
            "loss_objectness": functional.binary_cross_entropy_with_logits(
                logits, is_object.to(logits)
            ),
            "loss_rpn_box_reg": smooth_l1_loss(predicted, wanted, None, _BETA, "sum")
            / len(sampled),
        }


class FusedRoIHeads(roi_heads.RoIHeads):
    def assign_targets_to_proposals(
        self, proposals: list[Tensor], gt_boxes: list[Tensor], gt_labels: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        indices, labels = [], []
        for boxes, truths, classes in zip(proposals, gt_boxes, gt_labels, strict=True):
            matches = _match(self.proposal_matcher, truths, boxes)
            indices.append(matches.clamp(min=0))
            # Matches of -2 and -1 pick the two entries at the end: ignored and background.
            table = torch.cat([classes.long(), torch.arange(IGNORED + 1, 1, device=classes.device)])
            labels.append(table[matches])
        return indices, labels

    def postprocess_detections(
        self,
        class_logits: Tensor,
        box_regression: Tensor,
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> tuple[list[Tensor], ...]:
        lengths = [boxes.shape[0] for boxes in proposals]

        def batched(rows: Tensor) -> Tensor:
            if all(length == lengths[0] for length in lengths):
                return rows.unflatten(0, (len(lengths), lengths[0]))
            return pad_sequence(list(rows.split(lengths)), batch_first=True)

        *padded, counts = postprocess_detections(
            batched(at_least_float32(class_logits).softmax(-1)),
            *(batched(box_regression), batched(torch.cat(proposals)), image_shapes),
            *(self.score_thresh, self.nms_thresh, self.detections_per_img),
            weights=self.box_coder.weights,
            max_log_scale=self.box_coder.bbox_xform_clip,
        )
        lengths = counts.tolist()
        for length in lengths:  # for torch.export, which cannot know
            torch._check(length >= 0)
            torch._check(length <= self.detections_per_img)
        return tuple(_trim(one, lengths) for one in padded)

    def forward(
        self,
        features: dict[str, Tensor],
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
        targets: Targets | None = None,
    ) -> tuple[Targets, Losses]:
        # Replacing torchvision's `fastrcnn_loss` is a common way to change the loss.
        own_loss = getattr(roi_heads.fastrcnn_loss, "__module__", None) != roi_heads.__name__
        if not self.training or targets is None or own_loss:
            return super().forward(features, proposals, image_shapes, targets)
        for target in targets:
            if target["labels"].dtype != torch.int64:
                raise TypeError(f"labels has dtype {target['labels'].dtype}, expected torch.int64")

        proposals, matches, labels, wanted = self.select_training_samples(proposals, targets)
        pooled = self.box_roi_pool(features, proposals, image_shapes)
        logits, deltas = self.box_predictor(self.box_head(pooled))
        classes = torch.cat(labels)
        own_class = classes[:, None, None].expand(-1, 1, 4)
        predicted = deltas.unflatten(1, (-1, 4)).gather(1, own_class)[:, 0]
        box_loss = smooth_l1_loss(predicted, torch.cat(wanted), classes[:, None] > 0, _BETA, "sum")
        losses = {
            "loss_classifier": functional.cross_entropy(logits, classes),
            "loss_box_reg": box_loss / len(classes),
        }
        if self.has_mask() or self.has_keypoint():
            boxes, matches = (
                [rows[own > 0] for rows, own in zip(per_image, labels, strict=True)]
                for per_image in (proposals, matches)
            )
            losses |= self._instance_losses((features, boxes, image_shapes), matches, targets)
        return [], losses

    def _instance_losses(self, regions: Any, matches: list[Tensor], targets: Targets) -> Losses:
        def column(key: str) -> list[Tensor]:
            return [target[key] for target in targets]

        losses, boxes = {}, regions[1]
        if self.has_mask():
            logits = self.mask_predictor(self.mask_head(self.mask_roi_pool(*regions)))
            truth = column("masks"), column("labels")
            losses["loss_mask"] = roi_heads.maskrcnn_loss(logits, boxes, *truth, matches)
        if self.has_keypoint():
            logits = self.keypoint_predictor(self.keypoint_head(self.keypoint_roi_pool(*regions)))
            points = column("keypoints")
            losses["loss_keypoint"] = roi_heads.keypointrcnn_loss(logits, boxes, points, matches)
        return losses
