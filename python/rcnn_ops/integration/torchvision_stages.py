"""torchvision's proposal network, RoI heads, pooler and pasting of masks, on the fused ops.

`accelerate` changes a model's stages to these classes in place. They replace only the steps that a
fused op makes much quicker: sampling, encoding and the losses are torchvision's. Each step goes
back to torchvision's too, on any call on which it would skip code of the user's.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection import roi_heads, rpn, transform
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import poolers

from rcnn_ops.integration import _customised
from rcnn_ops.integration._fused import (
    Fused,
    Targets,
    can_fuse,
    coding_of,
    is_limit,
    match,
    most_kept,
    trim,
)
from rcnn_ops.ops._define import computing_dtype, may_be_differentiated
from rcnn_ops.ops.anchors import generate_anchors
from rcnn_ops.ops.boxes import at_least_float32
from rcnn_ops.ops.generate_proposals import generate_proposals
from rcnn_ops.ops.match_boxes import BACKGROUND, IGNORED
from rcnn_ops.ops.multiscale_roi_align import infer_scales, multiscale_roi_align
from rcnn_ops.ops.paste_masks import paste_masks
from rcnn_ops.ops.postprocess_detections import postprocess_detections


class FusedRegionProposalNetwork(Fused, rpn.RegionProposalNetwork):
    may_pad = True
    """Whether the RoI heads are known to make no detection of an empty box."""

    def obstacles(self) -> list[str | None]:
        return [_customised.in_proposing(self), _customised.in_matching_anchors(self)]

    def forward(
        self, images: ImageList, features: dict[str, Tensor], targets: Targets | None = None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        maps = list(features.values())
        before_nms, after_nms = self.pre_nms_top_n(), self.post_nms_top_n()
        if (
            not (can_fuse(maps[0], len(maps)) and is_limit(after_nms))
            or (self.training and targets is None)
            or _customised.in_proposing(self)
        ):
            return super().forward(images, features, targets)

        objectness, deltas = self.head(maps)
        grids = [level.shape[-2:] for level in maps]
        # The weights were trained with this stride: 61, not 64, for 800 px and 13 cells.
        height, width = images.tensors.shape[-2:]
        strides = [(height // rows, width // columns) for rows, columns in grids]
        cells = self._cell_anchors(maps[0].device)
        anchor_counts = [level.shape[1] * level.shape[2] * level.shape[3] for level in objectness]
        candidates = sum(most_kept(before_nms, count) for count in anchor_counts)
        proposals = generate_proposals(
            objectness,
            deltas,
            cells,
            strides,
            images.image_sizes,
            pre_nms_top_n=before_nms,
            post_nms_top_n=most_kept(after_nms, candidates),
            nms_threshold=self.nms_thresh,
            score_threshold=self.score_thresh,
            min_size=self.min_size,
            **coding_of(self.box_coder),
        )
        if self.may_pad and not self.training and torch.compiler.is_compiling():
            return list(proposals.boxes), {}  # so that the box head's shapes are fixed
        losses = {}
        if self.training:
            anchors = [generate_anchors(cells, grids, strides)] * len(images.image_sizes)
            losses = self._losses(objectness, deltas, anchors, targets)
        return trim(proposals.boxes, proposals.counts.tolist()), losses

    def _cell_anchors(self, device: torch.device) -> list[Tensor]:
        generator = self.anchor_generator
        if generator.cell_anchors[0].device != device:
            generator.set_cell_anchors(torch.float32, device)
        return list(generator.cell_anchors)

    def _losses(
        self, objectness: list[Tensor], deltas: list[Tensor], anchors: list[Tensor], targets: Any
    ) -> dict[str, Tensor]:
        labels, matched_boxes = self.assign_targets_to_anchors(anchors, targets)
        wanted_deltas = self.box_coder.encode(matched_boxes, anchors)
        predictions = rpn.concat_box_prediction_layers(objectness, deltas)
        objectness_loss, box_loss = self.compute_loss(*predictions, labels, wanted_deltas)
        return {"loss_objectness": objectness_loss, "loss_rpn_box_reg": box_loss}

    def assign_targets_to_anchors(
        self, anchors: list[Tensor], targets: Targets
    ) -> tuple[list[Tensor], list[Tensor]]:
        if not can_fuse(anchors[0]) or _customised.in_matching_anchors(self):
            return super().assign_targets_to_anchors(anchors, targets)
        labels, matched_boxes = [], []
        for image_anchors, target in zip(anchors, targets, strict=False):
            if target["boxes"].numel() == 0:
                (label,), (matched,) = super().assign_targets_to_anchors([image_anchors], [target])
            else:
                matches = match(self.proposal_matcher, target["boxes"], image_anchors)
                label = (matches >= 0).float().masked_fill_(matches == IGNORED, -1)
                matched = target["boxes"].index_select(0, matches.clamp(min=0))
            labels.append(label)
            matched_boxes.append(matched)
        return labels, matched_boxes


class FusedRoIHeads(Fused, roi_heads.RoIHeads):
    def obstacles(self) -> list[str | None]:
        return [_customised.in_matching_proposals(self), _customised.in_postprocessing(self)]

    def assign_targets_to_proposals(
        self, proposals: list[Tensor], gt_boxes: list[Tensor], gt_labels: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        if not can_fuse(proposals[0]) or _customised.in_matching_proposals(self):
            return super().assign_targets_to_proposals(proposals, gt_boxes, gt_labels)
        indices, labels = [], []
        for boxes, truths, classes in zip(proposals, gt_boxes, gt_labels, strict=False):
            if truths.numel() == 0:
                (index,), (label,) = super().assign_targets_to_proposals(
                    [boxes], [truths], [classes]
                )
            else:
                matches = match(self.proposal_matcher, truths, boxes)
                index = matches.clamp(min=0)
                label = classes[index].long()
                label[matches == BACKGROUND] = 0
                label[matches == IGNORED] = -1
            indices.append(index)
            labels.append(label)
        return indices, labels

    def postprocess_detections(
        self,
        class_logits: Tensor,
        box_regression: Tensor,
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> tuple[list[Tensor], ...]:
        is_supported = can_fuse(class_logits) and is_limit(self.detections_per_img)
        if not is_supported or _customised.in_postprocessing(self):
            return super().postprocess_detections(
                class_logits, box_regression, proposals, image_shapes
            )
        lengths = [boxes.shape[0] for boxes in proposals]

        def batched(rows: Tensor) -> Tensor:
            if all(length == lengths[0] for length in lengths):
                return rows.unflatten(0, (len(lengths), lengths[0]))
            return pad_sequence(list(rows.split(lengths)), batch_first=True)

        scores = batched(functional.softmax(at_least_float32(class_logits), -1))
        found = postprocess_detections(
            scores,
            batched(box_regression.flatten(1)),
            batched(torch.cat(proposals)),
            image_shapes,
            score_threshold=self.score_thresh,
            nms_threshold=self.nms_thresh,
            max_detections=most_kept(self.detections_per_img, scores.shape[1] * scores.shape[2]),
            **coding_of(self.box_coder),
        )
        counts = found.counts.tolist()
        return trim(found.boxes, counts), trim(found.scores, counts), trim(found.labels, counts)


class FusedMultiScaleRoIAlign(Fused, poolers.MultiScaleRoIAlign):
    def obstacles(self) -> list[str | None]:
        return [_customised.in_pooling(self)]

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        maps = [level for name, level in x.items() if name in self.featmap_names]
        if not (maps and can_fuse(maps[0], len(maps))) or _customised.in_pooling(self):
            return super().forward(x, boxes, image_shapes)
        if self.scales is None or self.map_levels is None:
            scales = infer_scales(maps, image_shapes)
            canonical_scale, canonical_level = self.canonical_scale, self.canonical_level
        else:  # from an earlier call of torchvision's, or set by the user
            scales = self.scales
            canonical_scale, canonical_level = self.map_levels.s0, self.map_levels.lvl0
        is_finest_first = list(scales) == sorted(scales, reverse=True)
        if not is_finest_first or any(level.dtype != maps[0].dtype for level in maps):
            return super().forward(x, boxes, image_shapes)
        whole_level = int(canonical_level)  # torchvision takes a float, whose fraction is a scale
        return multiscale_roi_align(
            maps,
            boxes,
            self.output_size,
            scales,
            self.sampling_ratio,
            canonical_scale=canonical_scale * 2 ** (whole_level - canonical_level),
            canonical_level=whole_level,
            channels_last=False,  # as torchvision's result is: heads flatten or `view` it
        )


def _can_paste(found: dict[str, Tensor]) -> bool:
    masks = found.get("masks")
    if masks is None or not can_fuse(masks) or may_be_differentiated(masks):
        return False
    # torchvision grows both sides of a box by the masks' width, and rounds in the boxes' dtype.
    is_square = masks.dim() == 4 and masks.shape[2] == masks.shape[3]
    return is_square and found["boxes"].dtype == computing_dtype(masks)


def _as_interpolated(masks: Tensor) -> Tensor:
    """torchvision's masks have the dtype of `interpolate`'s result, which autocast may widen."""
    nothing = masks.new_empty(0, 1, 1, 1)
    return masks.to(functional.interpolate(nothing, size=1, mode="bilinear").dtype)


class FusedTransform(Fused, transform.GeneralizedRCNNTransform):
    def obstacles(self) -> list[str | None]:
        return [_customised.in_pasting()]

    def postprocess(
        self,
        result: list[dict[str, Tensor]],
        image_shapes: list[tuple[int, int]],
        original_image_sizes: list[tuple[int, int]],
    ) -> list[dict[str, Tensor]]:
        if self.training or not all(map(_can_paste, result)) or _customised.in_pasting():
            return super().postprocess(result, image_shapes, original_image_sizes)
        without_masks = [{key: one[key] for key in one if key != "masks"} for one in result]
        resized = super().postprocess(without_masks, image_shapes, original_image_sizes)
        for found, rest, size in zip(result, resized, original_image_sizes, strict=False):
            masks = _as_interpolated(found["masks"][:, 0])
            found.update(rest)
            found["masks"] = paste_masks(masks, rest["boxes"].detach(), size)[:, None]
        return result
