"""Finds out whether a backbone can be trained on a dataset, before anything is written."""

import torch

from rcnn_ops.data import Dataset
from rcnn_ops.models import Detector
from rcnn_ops.models.backbone import refusing
from rcnn_ops.models.preparation import Batch, padded_side
from rcnn_ops.tiles import Views


def _shapes(model: Detector, dataset: Dataset) -> list[tuple[int, int]]:
    """The least height and width of a batch and, where they vary, the next.

    A network that needs one size, or a multiple of its window, fails on one of the two.
    """
    config, heights, widths = model.config, set(), set()
    for size in {(image.height, image.width) for image in dataset.images}:
        for x1, y1, x2, y2 in Views(*size, config.tile_size).windows[:2]:
            scale = config.scale_for(y2 - y1, x2 - x1)
            least = (1 - config.scale_jitter) * (1 - config.crop_jitter)
            for factor in (scale * least, scale * (1 + config.scale_jitter)):
                heights.add(padded_side(max(int((y2 - y1) * factor), 1), config))
                widths.add(padded_side(max(int((x2 - x1) * factor), 1), config))
    height, width, step = min(heights), min(widths), config.side_multiple
    larger = min(height + step, max(heights)), min(width + step, max(widths))
    return sorted({(height, width), larger})


def _blank_batch(model: Detector, count: int, height: int, width: int) -> Batch:
    pixels = model.mean.new_zeros(count, height, width, 3).permute(0, 3, 1, 2)
    proposals = pixels.new_zeros(count, 1, 4) if model.uses_selective_search else None
    return Batch(pixels, [(height, width)] * count, torch.ones(count, 4), proposals)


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
    with refusing(refusal.format(*shapes[-1])), torch.no_grad(), model.autocast():
        model.eval().check_backbone(_blank_batch(model, 1, *shapes[-1]))

    model.zero_grad()
    for name, before in statistics.items():
        model.get_buffer(name).copy_(before)
    return has_unused
