"""What every detector does around its network: resizing, precision, and torchvision's interface."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from rcnn_ops import tiles
from rcnn_ops._torch_private import cpu_has_bfloat16
from rcnn_ops.choices import PRECISIONS
from rcnn_ops.errors import InputError
from rcnn_ops.models import tiling
from rcnn_ops.models.backbone import Pretrained
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.ops.postprocess_detections import Detections, postprocess_detections

Target = dict[str, Tensor]
Losses = dict[str, Tensor]

SIDE_MULTIPLE = 32


@functools.cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and cpu_has_bfloat16()


def padded_side(side: int) -> int:
    return math.ceil(side / SIDE_MULTIPLE) * SIDE_MULTIPLE


def _check(images: Sequence[Tensor], proposals: Sequence[Tensor] | None) -> None:
    if len(images) == 0:
        raise ValueError("images is empty, expected at least one")
    for image in images:
        if image.dim() != 3 or len(image) != 3 or image.numel() == 0:
            raise ValueError(f"an image has shape {list(image.shape)}, expected [3, H, W]")
        if not (image.is_floating_point() or image.dtype == torch.uint8):
            raise ValueError(f"an image has dtype {image.dtype}, expected floats or uint8")
    if proposals is not None and (
        len(proposals) != len(images) or any(boxes.shape[1:] != (4,) for boxes in proposals)
    ):
        raise ValueError("proposals must be one [R, 4] tensor per image")


@dataclass
class Batch:
    """Images as the network sees them. Boxes are in the resized images' coordinates."""

    pixels: Tensor
    """`[B, 3, H, W]`: resized, normalised, padded with zeros and channels-last."""
    sizes: list[tuple[int, int]]
    scales: Tensor
    """`[B, 4]`, on the CPU: multiplies a box of the original image."""
    proposals: Tensor | None = None
    """`[B, R, 4]`, padded with zeros."""


class Detector(nn.Module):
    """Takes and returns what torchvision's detectors do.

    Args:
        class_names: without the background.
        pretrained: whether to fetch the backbone's weights from the hub, or a file that holds them.
        settings: fields of `DetectorConfig`.
    """

    kind: ClassVar[str]
    defaults: ClassVar[dict[str, Any]] = {}
    uses_selective_search: ClassVar[bool] = True
    mean: Tensor
    deviation: Tensor

    def __init__(
        self, class_names: Sequence[str], pretrained: Pretrained = True, **settings: Any
    ) -> None:
        super().__init__()
        self.config = DetectorConfig(class_names, **self.with_defaults(settings, pretrained))
        self.precision = "auto"
        """Of the layers; "auto" is bfloat16 where the hardware has it. Boxes are always float32."""
        self.trained_on: frozenset[str] = frozenset()
        """Digests of the images that `engine.train` showed it, which `evaluate` leaves out."""
        normalisation = self.build(pretrained).pretrained_cfg
        self.register_buffer("mean", torch.tensor(normalisation["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(normalisation["std"]).view(3, 1, 1))
        self.to(memory_format=torch.channels_last).train()

    @classmethod
    def with_defaults(cls, settings: dict[str, Any], pretrained: Pretrained) -> dict[str, Any]:
        """Adds the defaults that depend on the kind of model, its weights or its other settings."""
        return {"frozen_norm": bool(pretrained)} | cls.defaults | settings

    @property
    def search_boxes(self) -> int:
        """How many selective-search proposals it takes from an image."""
        return self.config.search_boxes if self.uses_selective_search else 0

    def build(self, pretrained: Pretrained) -> Any:
        """Creates the layers, and returns the timm network among them."""
        raise NotImplementedError

    def losses(self, batch: Batch, targets: list[Target]) -> Losses:
        raise NotImplementedError

    def detect(self, batch: Batch) -> Detections:
        raise NotImplementedError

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
        _check(images, proposals)
        if proposals is None and self.uses_selective_search:
            proposals = [self._search(image) for image in images]
        if not self.training:
            return tiling.detect_in_views(self._detect_whole, self.config, images, proposals)
        if targets is None or len(targets) != len(images):
            raise ValueError("training needs one target per image; call eval() to detect")

        crops, own_targets, own_proposals = [], [], []
        for index, image in enumerate(images):
            views, target = tiling.views_of(image, self.config), self._checked(targets[index])
            view = tiling.choose_view(views, target["boxes"])
            crops.append(views.crop(view, image))
            own_targets.append(tiling.target_in_view(views, view, target))
            if proposals is not None:
                boxes = proposals[index]
                own_proposals.append(views.own_boxes(view, boxes) if len(views) > 1 else boxes)
        batch = self.prepare(crops, own_proposals or None)
        with self.autocast():
            pairs = zip(own_targets, batch.scales, strict=True)
            return self.losses(batch, [self._resized(*pair) for pair in pairs])

    def _detect_whole(
        self, images: Sequence[Tensor], proposals: Sequence[Tensor] | None
    ) -> list[Target]:
        batch = self.prepare(images, proposals)
        with self.autocast():
            return self.unpack(batch, self.detect(batch))

    def autocast(self) -> torch.autocast:
        if self.precision not in PRECISIONS:
            raise InputError(f"precision is {self.precision!r}, expected one of {PRECISIONS}")
        device = self.mean.device.type
        enabled = (
            _has_bfloat16(device) if self.precision == "auto" else self.precision == "bfloat16"
        )
        return torch.autocast(device, torch.bfloat16, enabled, cache_enabled=False)

    def prepare(self, images: Sequence[Tensor], proposals: Sequence[Tensor] | None = None) -> Batch:
        _check(images, proposals)
        jitter = (
            1 + self.config.scale_jitter * (2 * float(torch.rand(())) - 1) if self.training else 1
        )
        resized = [self._resize(image, jitter) for image in images]
        sizes = [(image.shape[1], image.shape[2]) for image in resized]
        height, width = (padded_side(max(sides)) for sides in zip(*sizes, strict=True))
        pixels = self.mean.new_zeros(len(images), height, width, 3).permute(0, 3, 1, 2)
        for slot, image in zip(pixels, resized, strict=True):
            slot[:, : image.shape[1], : image.shape[2]] = (image - self.mean) / self.deviation
        ratios = [
            [w / x.shape[2], h / x.shape[1]] * 2 for (h, w), x in zip(sizes, images, strict=True)
        ]
        batch = Batch(pixels, sizes, torch.tensor(ratios))
        if proposals is not None:
            padded = pad_sequence([boxes.to(self.mean) for boxes in proposals], batch_first=True)
            batch.proposals = padded * batch.scales[:, None].to(padded)
        return batch

    def postprocess(
        self, scores: Tensor, deltas: Tensor, proposals: Tensor, batch: Batch
    ) -> Detections:
        limits = self.config.score_threshold, self.config.nms_threshold, self.config.max_detections
        return postprocess_detections(scores, deltas, proposals, batch.sizes, *limits)

    def unpack(self, batch: Batch, padded: Detections) -> list[Target]:
        boxes, scores, labels, counts = padded
        boxes = boxes / batch.scales[:, None].to(boxes)
        return [
            {"boxes": boxes[i, :count], "labels": labels[i, :count], "scores": scores[i, :count]}
            for i, count in enumerate(counts.tolist())
        ]

    def _resize(self, image: Tensor, jitter: float) -> Tensor:
        scale = self.config.scale_for(*image.shape[1:]) * jitter
        size = [max(int(side * scale), 1) for side in image.shape[1:]]
        full = 255 if image.dtype == torch.uint8 else 1
        # Resizing bytes is quick, and spares a float copy of a large photo, but only the CPU can.
        if not (full == 255 and image.is_cpu and self.config.antialias):
            image = image.to(self.mean)
        image = functional.interpolate(
            image[None], size, mode="bilinear", antialias=self.config.antialias
        )
        return image[0].to(self.mean) / full

    def _search(self, image: Tensor) -> Tensor:
        if image.is_floating_point():
            image = (image.detach() * 255).round().clamp(0, 255).byte()
        return tiles.search(image.cpu(), self.config.search_boxes, self.config.tile_size)

    def _checked(self, target: Target) -> Target:
        # Checked where they are: a loader's targets are on the CPU, so a GPU is not waited for.
        boxes = target["boxes"].to(torch.get_default_dtype()).reshape(-1, 4)
        labels = target["labels"].to(boxes.device).long()
        classes = len(self.config.class_names)
        if labels.shape != boxes.shape[:1] or ((labels < 1) | (labels > classes)).any():
            raise ValueError(
                f"labels is {labels.tolist()}, expected one from 1 to {classes} per box"
            )
        is_proper = (boxes[:, 2:] > boxes[:, :2]).all(1) & boxes.isfinite().all(1)
        if not is_proper.all():
            raise ValueError(
                f"the box {boxes[~is_proper][0].tolist()} has no finite, positive size"
            )
        crowd = target.get("iscrowd", torch.zeros_like(labels)).to(labels.device).bool()
        return {"boxes": boxes, "labels": labels, "iscrowd": crowd}

    def _resized(self, target: Target, scale: Tensor) -> Target:
        boxes, labels, crowd = target["boxes"], target["labels"], target["iscrowd"]
        boxes = boxes * scale.to(boxes)
        parts = {"boxes": boxes[~crowd], "labels": labels[~crowd], "ignored": boxes[crowd]}
        device, to_gpu = self.mean.device, self.mean.is_cuda
        return {name: part.to(device, non_blocking=to_gpu) for name, part in parts.items()}
