"""The helpers that are plain torch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torchvision

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case, Run


def _inputs(*options: Any) -> tuple[Any, ...]:
    return inputs.clustered(10_000), *options


def cases() -> Iterator[Case]:
    helpers: list[tuple[str, Run, tuple[Any, ...]]] = [
        ("Areas of", rcnn_ops.box_area, ()),
        ("Converting", rcnn_ops.box_convert, ("xyxy", "cxcywh")),
        ("Clipping", rcnn_ops.clip_boxes_to_image, ((600, 1000),)),
        ("Removing the small of", rcnn_ops.remove_small_boxes, (40,)),
    ]
    for work, ours, options in helpers:
        peer = getattr(torchvision.ops, ours.__name__)
        yield Case(f"{work} 10,000 boxes", partial(_inputs, *options), ours, peer)
