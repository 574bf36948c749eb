"""Shapes, dtypes and layouts far from the usual ones."""

from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch.utils._pytree import tree_leaves

import rcnn_ops
from benchmarks.harness import Case

DTYPES = [torch.float16, torch.bfloat16, torch.float64]


def op_case(name: str, op: str, make: Callable[[], tuple[Any, ...]], **options: Any) -> Case:
    options = {
        "ours": getattr(rcnn_ops, op, None),
        "peer": getattr(torchvision.ops, op, None),
    } | options
    return Case(name, make, **options)


def roughly_close(ours: Any, theirs: Any) -> None:
    """For half precision, in which the peers also compute."""
    for a, b in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        assert (a.double() - b.double()).norm() <= 0.05 * b.double().norm()
