"""Faster R-CNN (Ren et al. 2015): Fast R-CNN with proposals from its own feature maps."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from rcnn_ops.models import torchvision_weights
from rcnn_ops.models.backbone import Pretrained
from rcnn_ops.models.detector import Losses
from rcnn_ops.models.fast_rcnn import FastRCNN
from rcnn_ops.models.preparation import Batch, Target
from rcnn_ops.models.proposal_network import ProposalNetwork


class FasterRCNN(FastRCNN):
    """Scores and refines the proposals of its own proposal network.

    Args:
        class_names: without the background.
        pretrained: whether to fetch the backbone's weights from the hub, or a file that holds them.
        settings: fields of `DetectorConfig`.

    Example:
        >>> model = FasterRCNN(["cat"], pretrained=False, backbone="test_resnet", min_size=64)
        >>> target = {"boxes": torch.tensor([[8.0, 8, 40, 40]]), "labels": torch.tensor([1])}
        >>> losses = model([torch.rand(3, 64, 64)], [target])
        >>> sum(losses.values()).backward()
        >>> sorted(model.eval()([torch.rand(3, 64, 64)])[0])
        ['boxes', 'labels', 'scores']
    """

    kind = "faster-rcnn"
    defaults: ClassVar[dict[str, Any]] = {}
    training_defaults: ClassVar[dict[str, Any]] = {
        "crop_jitter": 0.3,
        "colour_jitter": 0.15,
        "roi_context": 0.15,
        "overlap_scores": True,
        "jittered_objects": 48,
        "positive_share": 0.5,
    }
    cpu_batch_size = 1
    smallest_image = 192
    uses_selective_search = False

    def build(self, pretrained: Pretrained) -> None:
        super().build(pretrained)
        self.proposal_network = ProposalNetwork(self.config, self.backbone.channels)

    def propose(
        self, maps: list[Tensor], batch: Batch, targets: list[Target] | None
    ) -> tuple[Tensor, Losses]:
        if batch.proposals is not None:
            return batch.proposals, {}
        return self.proposal_network(maps, batch, targets)

    @classmethod
    def from_torchvision(cls, model: Any, class_names: Sequence[str] | None = None) -> "FasterRCNN":
        """A copy of torchvision's `fasterrcnn_resnet50_fpn` that gives the same detections.

        It is in evaluation mode and in float32; set `precision = "auto"` for bfloat16.

        Args:
            model: torchvision's, which is left as it is.
            class_names: by default COCO's for 91 classes, and otherwise the labels' numbers.

        Example:
            >>> from torchvision.models.detection import fasterrcnn_resnet50_fpn
            >>> theirs = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)
            >>> FasterRCNN.from_torchvision(theirs).config.class_names[:2]
            ['person', 'bicycle']
        """
        copy = cls(pretrained=False, **torchvision_weights.settings(model, class_names))
        copy.load_state_dict(torchvision_weights.state_dict(model, copy.backbone.folded_norms))
        copy.precision = "float32"
        return copy.to(next(model.parameters()).device).eval()
