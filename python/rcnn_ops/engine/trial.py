"""Finds out whether a backbone can be trained on a dataset, before anything is written."""

import torch

from rcnn_ops.data import Dataset
from rcnn_ops.errors import InputError
from rcnn_ops.models import Detector, FastRCNN
from rcnn_ops.models.backbone import refusing
from rcnn_ops.models.detector import SIDE_MULTIPLE, Batch, padded_side
from rcnn_ops.tiles import Views


def _shapes(model: Detector, dataset: Dataset) -> list[tuple[int, int]]:
    """The least height and width of a batch and, where they vary, the next.

    A network that needs one size, or a multiple of its window, fails on one of the two.
    """
    config, heights, widths = model.config, set(), set()
    for size in {(image.height, image.width) for image in dataset.images}:
        for x1, y1, x2, y2 in Views(*size, config.tile_size).windows[:2]:
            for jitter in (1 - config.scale_jitter, 1 + config.scale_jitter):
                scale = config.scale_for(y2 - y1, x2 - x1) * jitter
                heights.add(padded_side(max(int((y2 - y1) * scale), 1)))
                widths.add(padded_side(max(int((x2 - x1) * scale), 1)))
    height, width = min(heights), min(widths)
    larger = min(height + SIDE_MULTIPLE, max(heights)), min(width + SIDE_MULTIPLE, max(widths))
    return sorted({(height, width), larger})


def _blank_batch(model: Detector, count: int, height: int, width: int) -> Batch:
    pixels = model.mean.new_zeros(count, height, width, 3).permute(0, 3, 1, 2)
    proposals = pixels.new_zeros(count, 1, 4) if model.uses_selective_search else None
    return Batch(pixels, [(height, width)] * count, torch.ones(count, 4), proposals)


def _check_strides(model: FastRCNN, batch: Batch) -> None:
    height = batch.pixels.shape[2]
    for stride, level in zip(model.config.strides, model.backbone(batch.pixels), strict=True):
        if abs(level.shape[2] * stride - height) > max(3 * stride, height / 4):
            raise InputError(
                f"the backbone {model.config.backbone} gives {level.shape[2]} rows for {height} "
                f"px, where timm declares a stride of {stride}"
            )


def try_a_step(model: Detector, dataset: Dataset, batch_size: int) -> bool:
    """Leaves the model as it was. Returns whether some of its parameters get no gradient."""
    boxes = model.mean.new_tensor([[0, 0, 16, 16]])
    target = {"boxes": boxes, "labels": boxes.new_ones(1).long(), "ignored": boxes[:0]}
    statistics = {name: buffer.clone() for name, buffer in model.named_buffers()}
    shapes = _shapes(model, dataset)
    refusal = f"the backbone {model.config.backbone} does not work on images of {{1}} x {{0}} px"

    with refusing(refusal.format(*shapes[0])):
        # Live batch norm on a pooled map works with two images, and not with one.
        batch = _blank_batch(model, min(batch_size, 2), *shapes[0])
        with model.autocast():
            losses = model.train().losses(batch, [target] * len(batch.sizes))
        torch.stack(list(losses.values())).sum().backward()
    has_unused = any(p.requires_grad and p.grad is None for p in model.parameters())
    if isinstance(model, FastRCNN):
        with refusing(refusal.format(*shapes[-1])), torch.no_grad(), model.autocast():
            _check_strides(model.eval(), _blank_batch(model, 1, *shapes[-1]))

    model.zero_grad()
    for name, before in statistics.items():
        model.get_buffer(name).copy_(before)
    return has_unused
