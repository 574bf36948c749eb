"""ONNX export."""

from collections.abc import Callable
from typing import Any

import torch


def onnx_translations() -> dict[Any, Callable[..., Any]]:
    """For `torch.onnx.export(..., dynamo=True, custom_translation_table=...)`.

    For upright boxes, it covers NMS, every form of IoU but the losses, the RoI ops, `decode_boxes`,
    `generate_proposals` and `postprocess_detections`, and so a Faster R-CNN after `accelerate`.

    Example:
        >>> class Keep(torch.nn.Module):
        ...     def forward(self, boxes, scores):
        ...         return rcnn_ops.nms(boxes, scores, 0.5)
        >>> inputs, table = (torch.rand(9, 4), torch.rand(9)), onnx_translations()
        >>> program = torch.onnx.export(
        ...     Keep().eval(), inputs, dynamo=True, custom_translation_table=table, verbose=False
        ... )
        >>> "NonMaxSuppression" in {node.op_type for node in program.model.graph}
        True
    """
    try:
        from rcnn_ops.integration import onnx_operators, onnx_stages
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}: ONNX export needs `pip install onnxscript`") from error
    translations: list[Callable[..., Any]] = [
        onnx_operators.box_iou,
        onnx_operators.paired_box_iou,
        onnx_operators.nms,
        onnx_operators.roi_align,
        onnx_operators.roi_pool,
        onnx_stages.decode_boxes,
        onnx_stages.generate_proposals,
        onnx_stages.multiscale_roi_align,
        onnx_stages.nms_padded,
        onnx_stages.postprocess_detections,
    ]
    return {getattr(torch.ops.rcnn_ops, one.__name__).default: one for one in translations}
