"""R-CNN (Girshick et al. 2014): a CNN on each warped proposal, then SVMs and regressors."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rcnn_ops.errors import InputError
from rcnn_ops.models.backbone import (
    Pretrained,
    channels_first,
    create_network,
    fold_batch_norms,
    freeze_early_layers,
    gives_channels_last,
    outline_of,
    refusing,
)
from rcnn_ops.models.box_head import classification_loss, detections
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.detector import Detector, Losses
from rcnn_ops.models.preparation import Batch, Target
from rcnn_ops.models.targets import draw_rois
from rcnn_ops.ops.postprocess_detections import Detections
from rcnn_ops.ops.warp_regions import warp_regions

Features = dict[str, Tensor]

_VGG_CROP = 224


def _is_vgg(backbone: str) -> bool:
    return backbone.startswith("vgg")


class RegionNetwork(nn.Module):
    """Gives each crop's pool5, fc6 and fc7, flattened.

    VGG has those layers. In other networks the last stage takes the place of the fully connected
    ones, as in He et al. 2016: pool5 is its input, fc6 its output, and fc7 the mean of that.
    """

    def __init__(self, config: DetectorConfig, pretrained: Pretrained) -> None:
        super().__init__()
        self.is_vgg = _is_vgg(config.backbone)
        self.true_feature_axes = config.true_feature_axes
        if self.is_vgg:
            self.body = create_network(config.backbone, pretrained, num_classes=0)
        else:
            self.body = create_network(
                config.backbone, pretrained, features_only=True, out_indices=(-2, -1)
            )
        if config.frozen_norm:
            fold_batch_norms(self.body.features if self.is_vgg else self.body)
            freeze_early_layers(
                self.body, self.body.feature_info if self.is_vgg else self.body.feature_info.info
            )

    def forward(self, crops: Tensor) -> Features:
        if self.is_vgg:
            pool5, layers = self.body.forward_features(crops), self.body.pre_logits
            fc6 = layers.act1(layers.fc1(pool5))
            fc7 = layers.act2(layers.fc2(layers.drop(fc6)))
        else:
            stages = self.body(crops)
            pool5, fc6 = channels_first(self.body, stages) if self.true_feature_axes else stages
            fc7 = fc6.mean((2, 3), keepdim=True)
        maps = {"pool5": pool5, "fc6": fc6, "fc7": fc7}
        return {name: x.permute(0, 2, 3, 1).flatten(1).float() for name, x in maps.items()}


class RCNN(Detector):
    """Runs a CNN on a crop of each of selective search's proposals.

    Its losses fine-tune the CNN; `engine.train` then fits the SVMs and regressors. Until it has,
    the model detects with the softmax and leaves proposals as they are.

    Args:
        class_names: without the background.
        pretrained: whether to fetch the backbone's weights from the hub, or a file that holds them.
        settings: fields of `DetectorConfig`.

    Example:
        >>> model = RCNN(["cat"], pretrained=False, backbone="test_resnet", min_size=64)
        >>> target = {"boxes": torch.tensor([[8.0, 8, 40, 40]]), "labels": torch.tensor([1])}
        >>> losses = model([torch.rand(3, 64, 64)], [target])
        >>> sum(losses.values()).backward()
        >>> sorted(model.eval()([torch.rand(3, 64, 64)])[0])
        ['boxes', 'labels', 'scores']
    """

    kind = "rcnn"
    defaults: ClassVar[dict[str, Any]] = {
        "rois_per_image": 64,
        "nms_threshold": 0.3,
        "search_boxes": 500,
    }
    fits_linear_layers = True
    class_layers = ("softmax",)
    has_svms: Tensor

    @classmethod
    def with_defaults(cls, settings: dict[str, Any], pretrained: Pretrained) -> dict[str, Any]:
        for_vgg = {"crop_size": _VGG_CROP} if _is_vgg(settings.get("backbone", "")) else {}
        return for_vgg | super().with_defaults(settings, pretrained)

    @classmethod
    def stored_config(cls, fields: dict[str, Any]) -> DetectorConfig:
        config = super().stored_config(fields)
        if "true_feature_axes" not in fields:
            network = outline_of(config.backbone, out_indices=(-1,))
            config.true_feature_axes = not gives_channels_last(network)
        return config

    @property
    def timm_network(self) -> Any:
        return self.network.body

    def build(self, pretrained: Pretrained) -> None:
        config = self.config
        if _is_vgg(config.backbone) and config.crop_size != _VGG_CROP:
            raise InputError(f"crop_size is {config.crop_size}, expected {_VGG_CROP} for VGG")
        self.network = RegionNetwork(config, pretrained).eval()
        refusal = f"the backbone {config.backbone} cannot take crops of {config.crop_size} px"
        with torch.no_grad(), refusing(refusal):
            features = self.network(torch.zeros(1, 3, config.crop_size, config.crop_size))
        widths = {name: x.shape[1] for name, x in features.items()}
        classes = len(config.class_names) + 1
        self.softmax = nn.Linear(widths["fc7"], classes)
        self.svms = nn.Linear(widths[config.feature_layer], classes).requires_grad_(False)
        self.regressors = nn.Linear(widths["pool5"], 4 * classes).requires_grad_(False)
        for layer in (self.softmax, self.svms, self.regressors):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.register_buffer("has_svms", torch.tensor(False))

    def crops(self, batch: Batch, image: int, boxes: Tensor) -> Tensor:
        height, width = batch.sizes[image]
        side = self.config.crop_size
        # The paper's context is 16 px of 227. The image is normalised, so its mean colour is 0.
        pixels = batch.pixels[image, :, :height, :width]
        return warp_regions(pixels, boxes, side, side * 16 / 227, self.config.warp, fill=0.0)

    def features(self, batch: Batch, image: int, boxes: Tensor) -> Iterator[Features]:
        """Of the boxes, a few at a time: the crops of all would take gigabytes."""
        chunk = max(2**19 // self.config.crop_size**2, 1)
        for some in boxes.split(chunk):
            # A few lengths alone, because each new shape costs a search for a convolution kernel.
            padded = torch.constant_pad_nd(some, (0, 0, 0, -len(some) % min(chunk, 16)))
            with self.autocast():
                features = self.network(self.crops(batch, image, padded))
            yield {name: x[: len(some)] for name, x in features.items()}

    def predict(self, features: Features) -> tuple[Tensor, Tensor]:
        """Scores and deltas. An SVM's score is the sigmoid of four times its margin."""
        with torch.autocast(self.mean.device.type, enabled=False):
            deltas = self.regressors(features["pool5"])
            if self.has_svms:
                return (4 * self.svms(features[self.config.feature_layer])).sigmoid(), deltas
            return self.softmax(features["fc7"]).softmax(-1), deltas

    def losses(self, batch: Batch, targets: list[Target]) -> Losses:
        assert batch.proposals is not None
        sample = draw_rois(batch.proposals, targets, self.config)
        crops = torch.cat([self.crops(batch, *pair) for pair in enumerate(sample.boxes)])
        logits = self.softmax(self.network(crops)["fc7"]).float().unflatten(0, (len(targets), -1))
        return {"loss_classifier": classification_loss(logits, sample)}

    def detect(self, batch: Batch) -> Detections:
        assert batch.proposals is not None
        chunks = [
            self.predict(features)
            for image, boxes in enumerate(batch.proposals)
            for features in self.features(batch, image, boxes)
        ]
        shape = batch.proposals.shape[:2]
        scores, deltas = (
            torch.cat(parts).unflatten(0, shape) for parts in zip(*chunks, strict=True)
        )
        return detections(self.config, scores, deltas, batch.proposals, batch)
