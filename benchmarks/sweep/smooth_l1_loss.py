from collections.abc import Iterator
from functools import partial

import torch

import rcnn_ops
from benchmarks.checks import roughly_close
from benchmarks.harness import Case, both_passes
from benchmarks.sweep import DTYPES, op_case


def cases() -> Iterator[Case]:
    for dtype in (torch.float32, *DTYPES):
        for count in (1, 10_000, 10**6):
            for reduction in ("sum", "none"):  # the sum with its backward pass
                ours, peer = (
                    partial(m.smooth_l1_loss, reduction=reduction)
                    for m in (rcnn_ops, torch.nn.functional)
                )
                if reduction == "sum":
                    ours, peer = partial(both_passes, ours), partial(both_passes, peer)
                yield op_case(
                    f"smooth_l1_loss, {count:,}, {dtype}, {reduction}",
                    "smooth_l1_loss",
                    partial(
                        lambda n, d: tuple(torch.randn(n, dtype=d) / 9 for _ in "ab"), count, dtype
                    ),
                    ours=ours,
                    peer=peer,
                    check=roughly_close,
                    peer_name="torch",
                )
