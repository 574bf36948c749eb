"""Shapes, dtypes and layouts far from the usual ones."""

from collections.abc import Callable
from typing import Any

import torch
import torchvision

import rcnn_ops
from benchmarks.harness import Case

DTYPES = [torch.float16, torch.bfloat16, torch.float64]


def op_case(name: str, op: str, make: Callable[[], tuple[Any, ...]], **options: Any) -> Case:
    options = {
        "ours": getattr(rcnn_ops, op, None),
        "peer": getattr(torchvision.ops, op, None),
    } | options
    return Case(name, make, **options)
