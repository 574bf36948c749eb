"""A dataset's images as a model takes them, read one at a time."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rcnn_ops.data.dataset import LabelledImage
from rcnn_ops.data.images import read_image
from rcnn_ops.data.proposals import cached_proposals


class Example(NamedTuple):
    image: Tensor
    target: dict[str, Tensor]
    proposals: Tensor


def load_example(
    image: LabelledImage,
    search_boxes: int = 0,
    tile_size: int = 0,
    least_side: int | None = None,
    flip: bool = False,
) -> Example:
    pixels = read_image(image.path, upright=image.upright, least_side=least_side)
    height, width = pixels.shape[1:]

    def moved(boxes: Tensor) -> Tensor:
        boxes = boxes * torch.tensor([width / image.width, height / image.height] * 2)
        x1, y1, x2, y2 = boxes.unbind(1)
        return torch.stack([width - x2, y1, width - x1, y2], 1) if flip else boxes

    target = {
        "boxes": moved(torch.from_numpy(image.boxes)),
        "labels": torch.from_numpy(image.labels),
        "iscrowd": torch.from_numpy(image.ignored),
    }
    proposals = (
        cached_proposals(image, search_boxes, tile_size) if search_boxes else torch.empty(0, 4)
    )
    return Example(pixels.flip(2) if flip else pixels, target, moved(proposals))


def shuffled_keys(count: int, flip: bool, seed: int, start: int) -> Iterator[tuple[int, bool]]:
    """Epoch after epoch, from position `start`. The order depends on the seed alone."""
    for epoch in itertools.count(start // count):
        random = np.random.default_rng([seed, epoch])
        keys = zip(
            random.permutation(count).tolist(),
            (flip & (random.random(count) < 0.5)).tolist(),
            strict=True,
        )
        yield from itertools.islice(keys, max(start - epoch * count, 0), None)
