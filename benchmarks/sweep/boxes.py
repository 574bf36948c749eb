from collections.abc import Iterator
from functools import partial

import torch
import torchvision
from torch import Tensor
from torchvision.models.detection._utils import BoxCoder, Matcher

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case
from benchmarks.sweep import op_case


def _pair(rows: int, columns: int, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    return inputs.mixed_sizes(rows).to(dtype), inputs.mixed_sizes(columns).to(dtype)


def cases() -> Iterator[Case]:
    for rows, columns in ((1, 1), (1, 10**6), (10**6, 1), (10**5, 3), (2000, 2000)):
        for op in ("box_iou", "complete_box_iou"):
            make = partial(_pair, rows, columns)
            yield op_case(f"{op}, {rows:,} x {columns:,}", op, make)
            yield op_case(f"{op}, {rows:,} x {columns:,}, backward", op, make, backward=True)
    for dtype in (torch.float64, torch.int64):
        yield op_case(f"box_iou, 1,000 x 100, {dtype}", "box_iou", partial(_pair, 1000, 100, dtype))
    coder, matcher = BoxCoder((1, 1, 1, 1)), Matcher(0.5, 0.4)
    helpers = {
        "box_area": (),
        "box_convert": ("xyxy", "cxcywh"),
        "clip_boxes_to_image": ((999, 999),),
        "remove_small_boxes": (9,),
    }
    for count in (1, 10**6):
        make = partial(_pair, count, count)
        yield op_case(f"distance_box_iou_loss, {count:,}", "distance_box_iou_loss", make)
        yield op_case(f"encode_boxes, {count:,}", "encode_boxes", make, peer=coder.encode_single)
        yield op_case(
            f"decode_boxes, {count:,}",
            "decode_boxes",
            partial(lambda n: (torch.randn(n, 4), inputs.mixed_sizes(n)), count),
            peer=coder.decode_single,
        )
        for op, options in helpers.items():
            yield op_case(
                f"{op}, {count:,}",
                op,
                partial(lambda n, rest: (inputs.mixed_sizes(n), *rest), count, options),
            )
    for truths, count in ((1, 1), (1, 10**6), (2000, 2000)):
        yield op_case(
            f"match_boxes, {count:,} to {truths:,}",
            "match_boxes",
            partial(_pair, truths, count),
            ours=lambda a, b: rcnn_ops.match_boxes(a, b, 0.5, 0.4),
            peer=lambda a, b: matcher(torchvision.ops.box_iou(a, b)),
        )
