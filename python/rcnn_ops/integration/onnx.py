"""ONNX export."""

from collections.abc import Callable
from typing import Any

import torch


def onnx_translations() -> dict[Any, Callable[..., Any]]:
    """For `torch.onnx.export(..., dynamo=True, custom_translation_table=...)`.

    Covers `nms`, `batched_nms`, every form of IoU but the losses, `roi_align` and `roi_pool`.
    """
    try:
        from rcnn_ops.integration import onnx_operators
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}: ONNX export needs `pip install onnxscript`") from error
    return {
        getattr(torch.ops.rcnn_ops, name).default: getattr(onnx_operators, name)
        for name in ("nms", "box_iou", "paired_box_iou", "roi_align", "roi_pool")
    }
