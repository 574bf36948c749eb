from collections.abc import Iterator
from functools import partial

import torch
import torchvision

import rcnn_ops
from benchmarks.checks import roughly_close
from benchmarks.harness import Case, both_passes
from benchmarks.sweep import DTYPES, op_case
from benchmarks.workloads.sigmoid_focal_loss import class_inputs, one_hot_inputs, peer_from_classes


def cases() -> Iterator[Case]:
    op = "sigmoid_focal_loss"
    for dtype in (torch.float32, *DTYPES):
        for rows in (1, 20_000):
            make = partial(one_hot_inputs, rows, 80, dtype)
            yield op_case(f"{op}, {rows:,} x 80, {dtype}", op, make, check=roughly_close)
    yield op_case(
        f"{op}, 20,000 x 80, gamma 1.5, backward",
        op,
        partial(one_hot_inputs, 20_000, 80),
        ours=partial(rcnn_ops.sigmoid_focal_loss, gamma=1.5),
        peer=partial(torchvision.ops.sigmoid_focal_loss, gamma=1.5),
        backward=True,
    )
    for rows, classes in [(100, 3), (1_000_000, 1), (2_000, 1203)]:
        yield op_case(
            f"{op}, {rows:,} x {classes:,}, classes, both passes",
            op,
            partial(class_inputs, rows, classes),
            ours=partial(both_passes, partial(rcnn_ops.sigmoid_focal_loss, reduction="sum")),
            peer=partial(both_passes, peer_from_classes),
        )
