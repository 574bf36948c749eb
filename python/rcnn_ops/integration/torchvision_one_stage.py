"""torchvision's RetinaNet, FCOS and SSD, on the fused ops.

`accelerate` changes a detector and its head to these classes in place. They replace
post-processing, the focal loss and RetinaNet's matching. Each step goes back to torchvision's on
any call on which it would skip code of the user's, or lose a derivative.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torchvision.models.detection import fcos, retinanet, ssd

from rcnn_ops._torch_private import transforms_are_active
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
from rcnn_ops.integration._second_derivatives import with_second_derivatives
from rcnn_ops.ops._define import has_tangent, may_be_differentiated
from rcnn_ops.ops.boxes import at_least_float32
from rcnn_ops.ops.postprocess_one_stage import postprocess_one_stage
from rcnn_ops.ops.sigmoid_focal_loss import sigmoid_focal_loss

Levels = list[Tensor]
Found = list[dict[str, Tensor]]

_IGNORED_CLASS = -1
# The fused op has room for every candidate that the limits allow, at up to 70 bytes each.
# torchvision's time and memory follow those that pass the threshold, which wins for more than this.
_MOST_CANDIDATES = 1 << 20


def _has_plain_options(detector: Any) -> bool:
    thresholds = detector.score_thresh, detector.nms_thresh
    return (
        all(isinstance(one, int | float) for one in thresholds)
        and detector.nms_thresh >= 0  # below, torchvision's IoU of NaN acts unlike our 0
        and detector.topk_candidates is not None
        and is_limit(detector.topk_candidates)
        and is_limit(detector.detections_per_img)
    )


def _count_candidates(logits: Levels, limit: int, activation: str) -> int:
    """The most that an image can hand to NMS."""
    classes = logits[0].shape[2]
    if activation == "softmax":
        return sum(most_kept(limit, level.shape[1]) * (classes - 1) for level in logits)
    return sum(most_kept(limit, level.shape[1] * classes) for level in logits)


def _detect(
    detector: Any,
    logits: Levels,
    deltas: Levels,
    anchors: list[Levels],
    image_shapes: Sequence[tuple[int, int]],
    activation: str = "sigmoid",
    centerness: Levels | None = None,
    **coding: Any,
) -> Found | None:
    """None for a call that torchvision is to answer."""
    if not (can_fuse(logits[0], len(logits)) and _has_plain_options(detector)):
        return None
    all_anchors = [level for levels in anchors for level in levels]
    if may_be_differentiated(*logits, *deltas, *(centerness or []), *all_anchors):
        return None
    if deltas[0].shape[2] != 4 or (centerness and centerness[0].shape[2] != 1):
        return None  # from a head of the user's
    candidates = _count_candidates(logits, detector.topk_candidates, activation)
    if statically_known_true(candidates > _MOST_CANDIDATES):
        return None

    def of_image(levels: Levels, image: int) -> Levels:
        return [level[image : image + 1] for level in levels]

    # Image by image, since an anchor generator of the user's may give each its own anchors.
    padded = [
        postprocess_one_stage(
            of_image(logits, image),
            of_image(deltas, image),
            anchors[image],
            [shape],
            score_threshold=detector.score_thresh,
            nms_threshold=detector.nms_thresh,
            max_detections=most_kept(detector.detections_per_img, candidates),
            pre_nms_top_n=detector.topk_candidates,
            activation=activation,
            centerness=of_image(centerness, image) if centerness else None,
            **coding,
        )
        for image, shape in enumerate(image_shapes)
    ]
    counts = torch.cat([one.counts for one in padded]).tolist()  # the one wait for the device
    return [
        {key: trim(getattr(one, key), [count])[0] for key in ("boxes", "scores", "labels")}
        for one, count in zip(padded, counts, strict=True)
    ]


def _can_fuse_loss(logits: Tensor, targets: Targets) -> bool:
    """Compilers and transforms get torchvision's code, which has every kind of derivative."""
    if torch.compiler.is_compiling() or transforms_are_active() or has_tangent(logits):
        return False
    labels = [target["labels"] for target in targets]
    return can_fuse(logits) and all(
        one.dim() == 1 and one.dtype in (torch.int32, torch.int64) for one in labels
    )


def _matched_labels(labels: Tensor, matches: Tensor) -> Tensor:
    """Each anchor's label, and 0 for one that has no match."""
    return torch.cat([labels.new_zeros(1), labels])[(matches + 1).clamp(min=0)]


def _classes(labels: Tensor, is_foreground: Tensor, class_count: int) -> Tensor:
    """The targets of our focal loss.

    As in torchvision, a label is an index: -1 is the last class, and `class_count` an error rather
    than the background.
    """
    columns = torch.arange(class_count, device=labels.device)
    return columns[labels].where(is_foreground, class_count)


def _plain_focal_loss(logits: Tensor, classes: Tensor) -> Tensor:
    is_used = classes != _IGNORED_CLASS
    used = at_least_float32(logits[is_used])
    one_hot = classes[is_used][:, None] == torch.arange(logits.shape[-1], device=logits.device)
    return torchvision.ops.sigmoid_focal_loss(used, one_hot.to(used.dtype), reduction="sum")


def _focal_loss(logits: Tensor, classes: Tensor, is_foreground: Tensor) -> Tensor:
    """Per foreground anchor."""
    total = sigmoid_focal_loss(logits, classes, reduction="sum")
    if total.requires_grad:
        arguments = {"logits": logits, "classes": classes}
        total = with_second_derivatives(total, _plain_focal_loss, arguments)
    return total / is_foreground.sum().clamp(min=1)


class FusedRetinaNet(Fused, retinanet.RetinaNet):
    def obstacles(self) -> list[str | None]:
        return [_customised.in_retinanet_matching(self), _customised.in_retinanet_detecting(self)]

    def compute_loss(
        self, targets: Targets, head_outputs: dict[str, Tensor], anchors: list[Tensor]
    ) -> dict[str, Tensor]:
        if not can_fuse(anchors[0]) or _customised.in_retinanet_matching(self):
            return super().compute_loss(targets, head_outputs, anchors)
        matches = [
            match(self.proposal_matcher, target["boxes"], image_anchors)
            for image_anchors, target in zip(anchors, targets, strict=False)
        ]
        return self.head.compute_loss(targets, head_outputs, anchors, matches)

    def postprocess_detections(
        self,
        head_outputs: dict[str, Levels],
        anchors: list[Levels],
        image_shapes: list[tuple[int, int]],
    ) -> Found:
        found = None
        if not _customised.in_retinanet_detecting(self):
            logits, deltas = head_outputs["cls_logits"], head_outputs["bbox_regression"]
            coding = coding_of(self.box_coder)
            found = _detect(self, logits, deltas, anchors, image_shapes, **coding)
        return found or super().postprocess_detections(head_outputs, anchors, image_shapes)


class FusedClassificationHead(Fused, retinanet.RetinaNetClassificationHead):
    def obstacles(self) -> list[str | None]:
        return [_customised.in_retinanet_loss()]

    def compute_loss(
        self, targets: Targets, head_outputs: dict[str, Tensor], matched_idxs: list[Tensor]
    ) -> Tensor:
        all_logits = head_outputs["cls_logits"]
        if not _can_fuse_loss(all_logits, targets) or _customised.in_retinanet_loss():
            return super().compute_loss(targets, head_outputs, matched_idxs)
        losses = []
        for target, logits, matches in zip(targets, all_logits, matched_idxs, strict=False):
            is_foreground = matches >= 0
            labels = _matched_labels(target["labels"], matches)
            classes = _classes(labels, is_foreground, logits.shape[-1])
            classes.masked_fill_(matches == self.BETWEEN_THRESHOLDS, _IGNORED_CLASS)
            losses.append(_focal_loss(logits, classes, is_foreground))
        return torch.stack(losses).sum() / len(targets)


class FusedFCOS(Fused, fcos.FCOS):
    def obstacles(self) -> list[str | None]:
        return [_customised.in_fcos_detecting(self)]

    def postprocess_detections(
        self,
        head_outputs: dict[str, Levels],
        anchors: list[Levels],
        image_shapes: list[tuple[int, int]],
    ) -> Found:
        found = None
        if not _customised.in_fcos_detecting(self):
            found = _detect(
                self,
                head_outputs["cls_logits"],
                head_outputs["bbox_regression"],
                anchors,
                image_shapes,
                centerness=head_outputs["bbox_ctrness"],
                coding="distances",
            )
        return found or super().postprocess_detections(head_outputs, anchors, image_shapes)


class FusedFCOSHead(Fused, fcos.FCOSHead):
    def obstacles(self) -> list[str | None]:
        return [_customised.in_fcos_loss()]

    def compute_loss(
        self,
        targets: Targets,
        head_outputs: dict[str, Tensor],
        anchors: list[Tensor],
        matched_idxs: list[Tensor],
    ) -> dict[str, Tensor]:
        logits = head_outputs["cls_logits"]
        if (
            not _can_fuse_loss(logits, targets)
            or any(len(target["labels"]) != len(target["boxes"]) for target in targets)
            or _customised.in_fcos_loss()
        ):
            return super().compute_loss(targets, head_outputs, anchors, matched_idxs)
        # torchvision gives the other two losses. With one class, its focal loss costs little.
        one_class = [{**target, "labels": target["labels"].clamp(max=0)} for target in targets]
        one_column = {**head_outputs, "cls_logits": logits.detach()[..., :1]}
        losses = super().compute_loss(one_class, one_column, anchors, matched_idxs)

        pairs = zip(targets, matched_idxs, strict=False)
        labels = torch.stack([_matched_labels(one["labels"], matches) for one, matches in pairs])
        is_foreground = (torch.stack(matched_idxs) >= 0) & (labels >= 0)
        classes = _classes(labels.clamp(min=0), is_foreground, logits.shape[-1])
        losses["classification"] = _focal_loss(logits, classes, is_foreground)
        return losses


class FusedSSD(Fused, ssd.SSD):
    def obstacles(self) -> list[str | None]:
        return [_customised.in_ssd_detecting(self)]

    def postprocess_detections(
        self,
        head_outputs: dict[str, Tensor],
        image_anchors: list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> Found:
        found = None
        if not _customised.in_ssd_detecting(self):
            found = _detect(  # SSD ranks all its levels as one
                self,
                [head_outputs["cls_logits"]],
                [head_outputs["bbox_regression"]],
                [[anchors] for anchors in image_anchors],
                image_shapes,
                activation="softmax",
                **coding_of(self.box_coder),
            )
        return found or super().postprocess_detections(head_outputs, image_anchors, image_shapes)
