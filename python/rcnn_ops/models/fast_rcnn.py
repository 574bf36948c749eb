"""Fast R-CNN (Girshick 2015): one pass of the backbone, and a small head per proposal."""

from typing import Any, ClassVar

from torch import Tensor

from rcnn_ops.errors import InputError
from rcnn_ops.models.backbone import Backbone, Pretrained
from rcnn_ops.models.box_head import BoxHead, detections
from rcnn_ops.models.detector import Detector, Losses
from rcnn_ops.models.preparation import Batch, Target
from rcnn_ops.models.targets import draw_rois
from rcnn_ops.ops.postprocess_detections import Detections


class FastRCNN(Detector):
    """Scores and refines the proposals of selective search, on one feature map of the image.

    Args:
        class_names: without the background.
        pretrained: whether to fetch the backbone's weights from the hub, or a file that holds them.
        settings: fields of `DetectorConfig`.

    Example:
        >>> model = FastRCNN(["cat"], pretrained=False, backbone="test_resnet", min_size=64)
        >>> target = {"boxes": torch.tensor([[8.0, 8, 40, 40]]), "labels": torch.tensor([1])}
        >>> losses = model([torch.rand(3, 64, 64)], [target])
        >>> sum(losses.values()).backward()
        >>> sorted(model.eval()([torch.rand(3, 64, 64)])[0])
        ['boxes', 'labels', 'scores']
    """

    kind = "fast-rcnn"
    defaults: ClassVar[dict[str, Any]] = {
        "strides": (16,),
        "rois_per_image": 64,
        "background_iou": 0.1,
        "nms_threshold": 0.3,
    }
    class_layers = ("head.logits", "head.deltas")

    def build(self, pretrained: Pretrained) -> None:
        self.backbone = Backbone(self.config, pretrained)
        self.head = BoxHead(self.config, self.backbone.channels)

    @property
    def timm_network(self) -> Any:
        return self.backbone.body

    def check_backbone(self, batch: Batch) -> None:
        height = batch.pixels.shape[2]
        for stride, level in zip(self.config.strides, self.backbone(batch.pixels), strict=True):
            if abs(level.shape[2] * stride - height) > max(3 * stride, height / 4):
                raise InputError(
                    f"the backbone {self.config.backbone} gives {level.shape[2]} rows for "
                    f"{height} px, where timm declares a stride of {stride}"
                )

    def propose(
        self, maps: list[Tensor], batch: Batch, targets: list[Target] | None
    ) -> tuple[Tensor, Losses]:
        assert batch.proposals is not None
        return batch.proposals, {}

    def losses(self, batch: Batch, targets: list[Target]) -> Losses:
        maps = self.backbone(batch.pixels)
        proposals, losses = self.propose(maps, batch, targets)
        sample = draw_rois(proposals, targets, self.config)
        return self.head.losses(maps, sample) | losses

    def detect(self, batch: Batch) -> Detections:
        maps = self.backbone(batch.pixels)
        proposals, _ = self.propose(maps, batch, None)
        if self.config.overlap_scores:
            proposals = self.head.refined(maps, proposals, batch)
        logits, deltas = self.head(maps, proposals)
        return detections(self.config, logits.softmax(-1), deltas, proposals, batch)
