"""From the caller's images and targets to what a network takes, and from its boxes back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.transforms import v2

from rcnn_ops import tiles
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.ops.postprocess_detections import Detections

Target = dict[str, Tensor]
"""One image's objects or detections: each tensor has a row for each."""


def rows_of(target: Target, chosen: Tensor) -> Target:
    return {key: value[chosen] for key, value in target.items()}


@dataclass
class Batch:
    """Images as the network sees them. Boxes are in the resized images' coordinates."""

    pixels: Tensor
    """`[B, 3, H, W]`: resized, normalised, padded and channels-last."""
    sizes: Sequence[tuple[int, int]] | Tensor
    """Each image's `(height, width)` before padding."""
    scales: Tensor
    """`[B, 4]`, on the CPU: multiplies a box of the original image."""
    proposals: Tensor | None = None
    """`[B, R, 4]`, padded with zeros."""

    def resized_targets(self, targets: Sequence[Target]) -> list[Target]:
        """On the network's device, with the `iscrowd` boxes moved to `ignored`."""
        resized = []
        for target, scale in zip(targets, self.scales, strict=True):
            boxes, crowd = target["boxes"] * scale.to(target["boxes"]), target["iscrowd"]
            own = {"boxes": boxes[~crowd], "labels": target["labels"][~crowd]}
            own["ignored"] = boxes[crowd]
            device, to_gpu = self.pixels.device, self.pixels.is_cuda
            resized.append({key: x.to(device, non_blocking=to_gpu) for key, x in own.items()})
        return resized

    def unpacked(self, padded: Detections) -> list[Target]:
        """Each image's detections, in its original coordinates."""
        boxes, scores, labels, counts = padded
        boxes = boxes / self.scales[:, None].to(boxes)
        return [
            {"boxes": boxes[i, :count], "labels": labels[i, :count], "scores": scores[i, :count]}
            for i, count in enumerate(counts.tolist())
        ]


def check_images(images: Sequence[Tensor], proposals: Sequence[Tensor] | None) -> None:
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


def checked_target(target: Target, classes: int) -> Target:
    # Checked where they are: a loader's targets are on the CPU, so a GPU is not waited for.
    boxes = target["boxes"].to(torch.get_default_dtype()).reshape(-1, 4)
    labels = target["labels"].to(boxes.device).long()
    if labels.shape != boxes.shape[:1] or ((labels < 1) | (labels > classes)).any():
        raise ValueError(f"labels is {labels.tolist()}, expected one from 1 to {classes} per box")
    is_proper = (boxes[:, 2:] > boxes[:, :2]).all(1) & boxes.isfinite().all(1)
    if not is_proper.all():
        raise ValueError(f"the box {boxes[~is_proper][0].tolist()} has no finite, positive size")
    crowd = target.get("iscrowd", torch.zeros_like(labels)).to(labels.device).bool()
    return {"boxes": boxes, "labels": labels, "iscrowd": crowd}


def search(image: Tensor, config: DetectorConfig) -> Tensor:
    if image.is_floating_point():
        image = (image.detach() * 255).round().clamp(0, 255).byte()
    return tiles.search(image.cpu(), config.search_boxes, config.tile_size)


def padded_side(side: int, config: DetectorConfig) -> int:
    return math.ceil(side / config.side_multiple) * config.side_multiple


def _resized(image: Tensor, scale: float, antialias: bool, like: Tensor) -> Tensor:
    """From 0 to 1, with the device and dtype of `like`."""
    size = [max(int(side * scale), 1) for side in image.shape[1:]]
    full = 255 if image.dtype == torch.uint8 else 1
    # Resizing bytes is quick, and spares a float copy of a large photo, but only the CPU can.
    if not (full == 255 and image.is_cpu and antialias):
        image = image.to(like)
    image = functional.interpolate(image[None], size, mode="bilinear", antialias=antialias)
    return image[0].to(like) / full


def _recoloured(image: Tensor, jitter: float) -> Tensor:
    """Half of the images. Colour tells classes apart, so varying more slows learning."""
    change = v2.ColorJitter(brightness=jitter, contrast=jitter, saturation=jitter)
    return v2.RandomApply([change])(image)


def make_batch(
    config: DetectorConfig,
    mean: Tensor,
    deviation: Tensor,
    images: Sequence[Tensor],
    proposals: Sequence[Tensor] | None = None,
    training_scales: Sequence[float] | None = None,
) -> Batch:
    """On the device of `mean`. With `training_scales`, the images' colours vary too."""
    scales = training_scales or [config.scale_for(*image.shape[1:]) for image in images]
    resized = [
        _resized(image, scale, config.antialias, mean)
        for image, scale in zip(images, scales, strict=True)
    ]
    if training_scales and config.colour_jitter:
        resized = [_recoloured(image, config.colour_jitter) for image in resized]
    sizes = [(image.shape[1], image.shape[2]) for image in resized]
    height, width = (padded_side(max(sides), config) for sides in zip(*sizes, strict=True))
    pixels = mean.new_zeros(len(images), height, width, 3).permute(0, 3, 1, 2)
    for slot, image in zip(pixels, resized, strict=True):
        _, rows, columns = image.shape
        slot[:, :rows, :columns] = (image - mean) / deviation
        if config.image_pyramid:  # on its coarse maps, an edge would end lines that go on
            slot[:, :rows, columns:] = slot[:, :rows, columns - 1 : columns]
            slot[:, rows:] = slot[:, rows - 1 : rows]
    ratios = [[w / x.shape[2], h / x.shape[1]] * 2 for (h, w), x in zip(sizes, images, strict=True)]
    batch = Batch(pixels, sizes, torch.tensor(ratios))
    if proposals is not None:
        padded = pad_sequence([boxes.to(mean) for boxes in proposals], batch_first=True)
        batch.proposals = padded * batch.scales[:, None].to(padded)
    return batch
