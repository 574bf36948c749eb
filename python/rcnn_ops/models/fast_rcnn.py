"""Fast R-CNN (Girshick 2015): one pass of the backbone, and a small head per proposal."""

from typing import Any, ClassVar

from torch import Tensor

from rcnn_ops.models.backbone import Backbone, Pretrained
from rcnn_ops.models.box_head import BoxHead
from rcnn_ops.models.detector import Batch, Detector, Losses, Target
from rcnn_ops.models.targets import draw_rois
from rcnn_ops.ops.postprocess_detections import Detections


class FastRCNN(Detector):
    kind = "fast-rcnn"
    defaults: ClassVar[dict[str, Any]] = {
        "strides": (16,),
        "rois_per_image": 64,
        "background_iou": 0.1,
        "nms_threshold": 0.3,
    }

    def build(self, pretrained: Pretrained) -> Any:
        self.backbone = Backbone(self.config, pretrained)
        self.head = BoxHead(self.config, self.backbone.channels)
        return self.backbone.body

    def propose(
        self, maps: list[Tensor], batch: Batch, targets: list[Target] | None
    ) -> tuple[Tensor, Losses]:
        assert batch.proposals is not None
        return batch.proposals, {}

    def losses(self, batch: Batch, targets: list[Target]) -> Losses:
        maps = self.backbone(batch.pixels)
        proposals, losses = self.propose(maps, batch, targets)
        sample = draw_rois(
            proposals, targets, self.config.rois_per_image, self.config.background_iou
        )
        return self.head.losses(maps, sample) | losses

    def detect(self, batch: Batch) -> Detections:
        maps = self.backbone(batch.pixels)
        proposals, _ = self.propose(maps, batch, None)
        logits, deltas = self.head(maps, proposals)
        return self.postprocess(logits.softmax(-1), deltas, proposals, batch)
