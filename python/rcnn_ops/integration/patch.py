"""Sends calls of torchvision's ops to ours."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rcnn_ops._native import BACKENDS
from rcnn_ops.ops import _roi, box_iou, nms, roi_align, roi_pool

_LOADED = frozenset(device.lower() for device, backend in BACKENDS.items() if not backend.problem)


def _roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    # torchvision's result is never channels-last, and its callers `view` it.
    height, width = _roi.as_pair(output_size)
    return roi_align.roi_align_op(
        input, _roi.as_rois(boxes), spatial_scale, height, width, sampling_ratio, aligned, False
    )


_REPLACEMENTS: dict[str, Callable[..., Tensor]] = {
    "nms": nms.nms,
    "batched_nms": nms.batched_nms,
    "box_iou": box_iou.box_iou,
    "generalized_box_iou": box_iou.generalized_box_iou,
    "distance_box_iou": box_iou.distance_box_iou,
    "complete_box_iou": box_iou.complete_box_iou,
    "generalized_box_iou_loss": box_iou.generalized_box_iou_loss,
    "distance_box_iou_loss": box_iou.distance_box_iou_loss,
    "complete_box_iou_loss": box_iou.complete_box_iou_loss,
    "roi_align": _roi_align,
    "roi_pool": lambda *args, **kwargs: roi_pool.roi_pool(*args, **kwargs).contiguous(),
}


def _is_ours(value: Any) -> bool:
    """Whether our ops take this argument."""
    if isinstance(value, Tensor):
        return value.device.type in _LOADED and not value.is_quantized
    if isinstance(value, (list, tuple)):
        return all(_is_ours(item) for item in value)
    if isinstance(value, str):
        return value not in ("xywhr", "cxcywhr", "xyxyxyxy")
    return not isinstance(value, torch.fx.Proxy)


def _forward(*args: Any, _ours: Any, _original: Any, _covers: Any, **kwargs: Any) -> Any:
    """Runs with torchvision's globals, so all that it needs comes as a default argument."""
    return (_ours if _covers(args, kwargs) else _original)(*args, **kwargs)


def _covers(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    # A trace or an ONNX file made from torchvision code keeps torchvision's operators.
    if torch.jit.is_tracing() or torch.onnx.is_in_onnx_export():
        return False
    return _is_ours(args) and _is_ours(list(kwargs.values()))


class Patch:
    """What `patch_torchvision` changed. `undo()`, or leaving a `with` block, changes it back."""

    def __init__(self, functions: list[Any]) -> None:
        self._functions = functions

    def undo(self) -> None:
        while self._functions:
            function = self._functions.pop()
            original = function.__dict__.pop("__wrapped__")
            function.__code__ = original.__code__
            function.__kwdefaults__ = original.__kwdefaults__

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def patch_torchvision() -> Patch:
    """Makes torchvision's NMS, IoU and RoI functions run our kernels, wherever they were imported.

    Rotated formats, quantized tensors and other devices still go to torchvision. Patching again
    changes nothing, and so undoes nothing.
    """
    import torchvision

    if "cpu" not in _LOADED:
        raise RuntimeError(f"rcnn_ops has no CPU kernels: {BACKENDS['CPU'].problem}")
    patched = []
    for name, ours in _REPLACEMENTS.items():
        function = getattr(torchvision.ops, name)
        if function.__code__ is _forward.__code__:
            continue
        # Swapping the function's code, not its name, also reaches `from torchvision.ops import nms`
        # and models that hold the function.
        original = types.FunctionType(
            function.__code__, function.__globals__, name, function.__defaults__
        )
        original.__kwdefaults__ = function.__kwdefaults__
        functools.update_wrapper(original, function)
        del original.__dict__["__wrapped__"]
        function.__code__ = _forward.__code__
        function.__kwdefaults__ = {"_ours": ours, "_original": original, "_covers": _covers}
        function.__wrapped__ = original  # inspect and TorchScript go on seeing torchvision's source
        patched.append(function)
    return Patch(patched)
