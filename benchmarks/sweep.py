"""Shapes, dtypes and layouts far from the usual ones. The target is to be no slower anywhere."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torchvision.models.detection._utils import BoxCoder, Matcher

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case, both_passes

DTYPES = [torch.float16, torch.bfloat16, torch.float64]


def _case(name: str, op: str, make: Callable[[], tuple[Any, ...]], **options: Any) -> Case:
    options = {
        "ours": getattr(rcnn_ops, op, None),
        "peer": getattr(torchvision.ops, op, None),
    } | options
    return Case(name, make, cpu_target=1, gpu_target=1, **options)


def _roughly_close(ours: Any, theirs: Any) -> None:
    """For half precision, in which the peers also compute."""
    for a, b in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        assert (a.double() - b.double()).norm() <= 0.05 * b.double().norm()


def _mixed_sizes(count: int) -> Tensor:
    corners = torch.rand(count, 2) * 4000
    return torch.cat(
        [corners, corners + 4 * 1000 ** torch.rand(count, 1) * (1 + torch.rand(count, 2))], 1
    )


def _disjoint(count: int) -> Tensor:
    corners = torch.stack([torch.arange(count) % 100, torch.arange(count) // 100], 1) * 10.0
    return torch.cat([corners, corners + 9], 1)


def _nms_inputs(make: Callable[[int], Tensor], count: int, groups: int = 0) -> tuple[Any, ...]:
    boxes = make(count).round()
    ids = [torch.randint(groups, (count,))] if groups else []
    return boxes, inputs.distinct_scores(count).to(boxes), *ids, 0.5


def _tenfold(count: int) -> Case:
    """No peer finishes at this size, so ten calls on a tenth of it stand in: 1x is linear."""

    def make() -> tuple[Any, ...]:
        return tuple(
            _nms_inputs(partial(inputs.scattered, extent=45 * n**0.5), n)
            for n in (count, count // 10)
        )

    return Case(
        f"NMS, {count:,} scattered boxes",
        make,
        lambda large, _: rcnn_ops.nms(*large),
        lambda _, small: [rcnn_ops.nms(*small) for _ in range(10)],
        gpu_target=None,
        check=lambda ours, tenths: torch.testing.assert_close(
            len(ours), sum(map(len, tenths)), rtol=0.01, atol=0
        ),
        peer_name="ours on a tenth, ten times",
    )


def _nms_cases() -> Iterator[Case]:
    kinds: dict[str, Callable[[int], Tensor]] = {
        "identical": lambda count: inputs.objects(1).repeat(count, 1),
        "disjoint": _disjoint,
        "4 to 4,000 px": _mixed_sizes,
        "float64": lambda count: inputs.clustered(count).double(),
    }
    for count in (1, 10):
        yield _case(f"NMS, {count} boxes", "nms", partial(_nms_inputs, inputs.clustered, count))
    for kind, make in kinds.items():
        for count in (300, 10_000):
            yield _case(f"NMS, {count:,} boxes, {kind}", "nms", partial(_nms_inputs, make, count))
    yield _case(
        "NMS, 1,000,000 boxes, identical", "nms", partial(_nms_inputs, kinds["identical"], 10**6)
    )
    for count, groups in ((30, 5), (5000, 1), (5000, 1203), (100_000, 1203)):
        make_grouped = partial(_nms_inputs, inputs.clustered, count, groups)
        yield _case(f"Batched NMS, {count:,} boxes, {groups:,} groups", "batched_nms", make_grouped)
    yield _tenfold(100_000)
    yield _tenfold(1_000_000)


def _pair(rows: int, columns: int, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    return _mixed_sizes(rows).to(dtype), _mixed_sizes(columns).to(dtype)


def _box_cases() -> Iterator[Case]:
    for rows, columns in ((1, 1), (1, 10**6), (10**6, 1), (10**5, 3), (2000, 2000)):
        for op in ("box_iou", "complete_box_iou"):
            make = partial(_pair, rows, columns)
            yield _case(f"{op}, {rows:,} x {columns:,}", op, make)
            yield _case(f"{op}, {rows:,} x {columns:,}, backward", op, make, backward=True)
    for dtype in (torch.float64, torch.int64):
        yield _case(f"box_iou, 1,000 x 100, {dtype}", "box_iou", partial(_pair, 1000, 100, dtype))
    coder, matcher = BoxCoder((1, 1, 1, 1)), Matcher(0.5, 0.4)
    helpers = {
        "box_area": (),
        "box_convert": ("xyxy", "cxcywh"),
        "clip_boxes_to_image": ((999, 999),),
        "remove_small_boxes": (9,),
    }
    for count in (1, 10**6):
        make = partial(_pair, count, count)
        yield _case(f"distance_box_iou_loss, {count:,}", "distance_box_iou_loss", make)
        yield _case(f"encode_boxes, {count:,}", "encode_boxes", make, peer=coder.encode_single)
        yield _case(
            f"decode_boxes, {count:,}",
            "decode_boxes",
            partial(lambda n: (torch.randn(n, 4), _mixed_sizes(n)), count),
            peer=coder.decode_single,
        )
        for op, options in helpers.items():
            yield _case(
                f"{op}, {count:,}",
                op,
                partial(lambda n, rest: (_mixed_sizes(n), *rest), count, options),
            )
    for truths, count in ((1, 1), (1, 10**6), (2000, 2000)):
        yield _case(
            f"match_boxes, {count:,} to {truths:,}",
            "match_boxes",
            partial(_pair, truths, count),
            ours=lambda a, b: rcnn_ops.match_boxes(a, b, 0.5, 0.4),
            peer=lambda a, b: matcher(torchvision.ops.box_iou(a, b)),
        )


def _roi_inputs(
    channels: int, side: int, count: int, size: int, change: Any = torch.clone
) -> tuple[Any, ...]:
    features = change(torch.randn(1, channels, side, side))
    # Corners that half precision holds exactly, because torchvision needs them in it.
    rois = (inputs.rois(count) * (side / inputs.WIDTH)).bfloat16()
    return features, rois.to(features.dtype), size


def _in_float32(op: str, features: Tensor, rois: Tensor, size: int) -> Tensor:
    """What a user of torchvision must do with bfloat16."""
    return getattr(torchvision.ops, op)(features.float(), rois.float(), size).to(features.dtype)


def _roi_cases() -> Iterator[Case]:
    shapes = [(c, 50, 100, 7) for c in (1, 3, 19, 2048)]
    shapes += [
        (1, 8, 1, 1),
        (64, 1000, 1, 7),
        (1, 2000, 1, 28),
        (16, 14, 10_000, 7),
        (64, 50, 100, 1),
        (64, 50, 100, 28),
    ]
    changes = {str(dtype): partial(Tensor.to, dtype=dtype) for dtype in DTYPES}
    changes["channels-last"] = partial(Tensor.contiguous, memory_format=torch.channels_last)
    for op in ("roi_align", "roi_pool"):
        for backward in (False, True):
            suffix = ", backward" * backward
            for channels, side, count, size in shapes:
                name = f"{op}, {count:,} RoIs on {channels} x {side} x {side} to {size}{suffix}"
                yield _case(
                    name, op, partial(_roi_inputs, channels, side, count, size), backward=backward
                )
            for label, change in changes.items():
                options = (
                    {"check": _roughly_close, "peer": partial(_in_float32, op)}
                    if "16" in label
                    else {}
                )
                make = partial(_roi_inputs, 67, 50, 100, 7, change)
                yield _case(
                    f"{op}, 67 channels, {label}{suffix}", op, make, backward=backward, **options
                )


def _loss_cases() -> Iterator[Case]:
    for dtype in (torch.float32, *DTYPES):
        for count in (1, 10_000, 10**6):
            for reduction in ("sum", "none"):  # the sum with its backward pass
                ours, peer = (
                    partial(m.smooth_l1_loss, reduction=reduction)
                    for m in (rcnn_ops, torch.nn.functional)
                )
                if reduction == "sum":
                    ours, peer = partial(both_passes, ours), partial(both_passes, peer)
                yield _case(
                    f"smooth_l1_loss, {count:,}, {dtype}, {reduction}",
                    "smooth_l1_loss",
                    partial(
                        lambda n, d: tuple(torch.randn(n, dtype=d) / 9 for _ in "ab"), count, dtype
                    ),
                    ours=ours,
                    peer=peer,
                    check=_roughly_close,
                    peer_name="torch",
                )


def cases() -> Iterator[Case]:
    for group in (_nms_cases, _box_cases, _roi_cases, _loss_cases):
        yield from group()
