"""What the three detectors share: torchvision's interface, and what each asks of its training."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rcnn_ops.models import augmentation, precision, preparation, tiling
from rcnn_ops.models.backbone import Pretrained
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.preparation import Batch, Target
from rcnn_ops.ops.postprocess_detections import Detections

Losses = dict[str, Tensor]


class Detector(nn.Module):
    """The base of the three detectors. It takes and returns what torchvision's do.

    Args:
        class_names: without the background.
        pretrained: whether to fetch the backbone's weights from the hub, or a file that holds them.
        settings: fields of `DetectorConfig`.

    Example:
        >>> from rcnn_ops.models import MODELS
        >>> model = MODELS["faster-rcnn"](["cat"], pretrained=False, backbone="test_resnet")
        >>> isinstance(model, Detector), model.config.class_names
        (True, ['cat'])
    """

    kind: ClassVar[str]
    defaults: ClassVar[dict[str, Any]] = {}
    training_defaults: ClassVar[dict[str, Any]] = {}
    """The settings that `engine.train` adds, which a caller's own loop would not expect."""
    cpu_batch_size: ClassVar[int] = 2
    """The images in a step with which it learns fastest on a CPU."""
    smallest_image: ClassVar[int] = 320
    """The shorter side, in px, below which training does not go however large the objects are."""
    uses_selective_search: ClassVar[bool] = True
    fits_linear_layers: ClassVar[bool] = False
    """Whether training ends by fitting SVMs and regressors to the features."""
    class_layers: ClassVar[tuple[str, ...]]
    """The linear layers that have rows for each label, the background's first."""
    mean: Tensor
    deviation: Tensor

    def __init__(
        self, class_names: Sequence[str], pretrained: Pretrained = True, **settings: Any
    ) -> None:
        super().__init__()
        self.config = DetectorConfig(class_names, **self.with_defaults(settings, pretrained))
        self.precision = "auto"
        """Of the layers; "auto" is 16 bits where the hardware has them. Boxes are float32."""
        self.trained_on: frozenset[str] = frozenset()
        """Digests of the images that `engine.train` showed it, which `evaluate` leaves out."""
        self.build(pretrained)
        normalisation = self.timm_network.pretrained_cfg
        self.register_buffer("mean", torch.tensor(normalisation["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(normalisation["std"]).view(3, 1, 1))
        self.to(memory_format=torch.channels_last).train()

    @classmethod
    def with_defaults(cls, settings: dict[str, Any], pretrained: Pretrained) -> dict[str, Any]:
        """Adds the defaults that depend on the kind of model, its weights or its other settings."""
        return {"frozen_norm": bool(pretrained)} | cls.defaults | settings

    @classmethod
    def stored_config(cls, fields: dict[str, Any]) -> DetectorConfig:
        """A field that a checkpoint lacks gets the value that leaves its model as it was."""
        return DetectorConfig(**cls.with_defaults(fields, False))

    @property
    def search_boxes(self) -> int:
        """How many selective-search proposals it takes from an image."""
        return self.config.search_boxes if self.uses_selective_search else 0

    @property
    def timm_network(self) -> Any:
        """The layers that may have been pretrained."""
        raise NotImplementedError

    def build(self, pretrained: Pretrained) -> None:
        raise NotImplementedError

    def losses(self, batch: Batch, targets: list[Target]) -> Losses:
        raise NotImplementedError

    def detect(self, batch: Batch) -> Detections:
        raise NotImplementedError

    def check_backbone(self, batch: Batch) -> None:
        """Raises if the backbone does not give, for images of this size, what the model needs."""

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        for module in self.modules():
            if self.config.frozen_norm and isinstance(module, nn.BatchNorm2d):
                module.eval()  # one that could not be folded
        return self

    def forward(
        self,
        images: Sequence[Tensor],
        targets: Sequence[Target] | None = None,
        proposals: Sequence[Tensor] | None = None,
    ) -> Any:
        """Gives a dict of losses in training, and otherwise a dict of detections per image.

        Args:
            images: RGB `[3, H, W]`, as floats from 0 to 1 or as uint8.
            targets: per image, `boxes` `[N, 4]` and `labels` `[N]`, counted from 1. Boxes marked in
                an optional `iscrowd` `[N]` are neither object nor background.
            proposals: per image `[R, 4]`, in place of selective search or the proposal network.

        Returns:
            Detections are `boxes`, `labels` and `scores`, best first.
        """
        preparation.check_images(images, proposals)
        if proposals is None and self.uses_selective_search:
            proposals = [preparation.search(image, self.config) for image in images]
        if not self.training:
            return tiling.detect_in_views(self._detect_whole, self.config, images, proposals)
        if targets is None or len(targets) != len(images):
            raise ValueError("training needs one target per image; call eval() to detect")

        variation, parts = augmentation.share_and_zoom(self.config), []
        for index, image in enumerate(images):
            target = preparation.checked_target(targets[index], len(self.config.class_names))
            own = None if proposals is None else proposals[index]
            parts.append(augmentation.shown(self.config, image, target, own, *variation))
        crops, own_targets, own_proposals, scales = zip(*parts, strict=True)
        batch = self.prepare(crops, None if proposals is None else own_proposals, scales)
        with self.autocast():
            return self.losses(batch, batch.resized_targets(own_targets))

    def _detect_whole(
        self, images: Sequence[Tensor], proposals: Sequence[Tensor] | None
    ) -> list[Target]:
        batch = self.prepare(images, proposals)
        with self.autocast():
            return batch.unpacked(self.detect(batch))

    def autocast(self) -> torch.autocast:
        return precision.autocast(self.precision, self.mean.device)

    def prepare(
        self,
        images: Sequence[Tensor],
        proposals: Sequence[Tensor] | None = None,
        training_scales: Sequence[float] | None = None,
    ) -> Batch:
        return preparation.make_batch(
            self.config, self.mean, self.deviation, images, proposals, training_scales
        )
