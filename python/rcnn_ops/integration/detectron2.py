"""Serves detectron2's rotated ops, with or without its compiled extension.

Its upright ops are torchvision's. Its boxes are "cxcywhr".
"""

import functools
import importlib
from typing import Any

import torch
from torch import Tensor

from rcnn_ops.integration._extension import (
    Function,
    MissingExtension,
    NotServed,
    load_extension,
    serving,
)
from rcnn_ops.integration._patching import Patch, Undo, override_kernels, require_cpu_kernels
from rcnn_ops.integration._peer_boxes import suppress_rotated, with_positive_sides
from rcnn_ops.ops.box_iou import box_iou
from rcnn_ops.ops.roi_align_rotated import roi_align_rotated_backward_op, roi_align_rotated_op

_ALIGNED, _CHANNELS_LAST = True, False


def _nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    if dets.numel() == 0:
        return dets.new_empty(0, dtype=torch.int64)
    return suppress_rotated(with_positive_sides(dets.detach()), scores, iou_threshold)


def _iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    if len(boxes1) == 0 or len(boxes2) == 0:  # whatever their other sizes
        return boxes1.new_empty((len(boxes1), len(boxes2)), dtype=torch.float32)
    first, second = with_positive_sides(boxes1.detach()), with_positive_sides(boxes2.detach())
    return box_iou(first, second, "cxcywhr").float()


def _roi_align(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, sampling_ratio: int
) -> Tensor:
    return roi_align_rotated_op(
        input.detach(),
        rois.detach(),
        scale,
        height,
        width,
        sampling_ratio,
        _ALIGNED,
        _CHANNELS_LAST,
    )


def _roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    scale: float,
    pooled_height: int,
    pooled_width: int,
    images: int,
    channels: int,
    height: int,
    width: int,
    sampling_ratio: int,
) -> Tensor:
    if grad.shape[1:] != (channels, pooled_height, pooled_width):
        raise NotServed(f"a gradient of shape {list(grad.shape)}, which is not the result's")
    return roi_align_rotated_backward_op.kernel(
        grad, rois, (images, height, width), scale, sampling_ratio, _ALIGNED, _CHANNELS_LAST
    )


_KERNELS: dict[str, Function] = {
    "nms_rotated": _nms,
    "box_iou_rotated": _iou,
    "roi_align_rotated_forward": _roi_align,
    "roi_align_rotated_backward": _roi_align_backward,
}
"""By their names in `torch.ops.detectron2` and, in the 0.6 release, also in `detectron2._C`."""

_undo_steps: list[Undo] = []
"""Those of the patch in force."""


@functools.cache
def _define_ops() -> torch.library.Library:
    """For good: torch goes on listing an op that is undefined again, and then cannot export."""
    library = torch.library.Library("detectron2", "FRAGMENT")
    for name, ours in _KERNELS.items():
        library.define(name + torch.library.infer_schema(ours, mutates_args=()))
    return library


def _provide_ops(extension: MissingExtension) -> torch.library.Library:
    _define_ops()
    library = torch.library.Library("detectron2", "IMPL")
    for name, ours in _KERNELS.items():
        serve = serving(f"detectron2::{name}", ours, getattr(extension, name), extension)
        library.impl(name, torch.compiler.disable(serve), "CompositeExplicitAutograd")
        library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return library


def _or_hand_on(ours: Function, *arguments: Any) -> Tensor | None:
    try:
        return ours(*arguments)
    except NotServed:
        return None


def _override_ops() -> torch.library.Library:
    library = torch.library.Library("detectron2", "IMPL")
    names = [name for name in _KERNELS if hasattr(torch.ops.detectron2, name)]
    override_kernels(
        library, {name: functools.partial(_or_hand_on, _KERNELS[name]) for name in names}
    )
    for name in names:  # their results have no gradient
        for key in ("AutogradCPU", "AutogradCUDA"):
            library.impl(name, torch.library.fallthrough_kernel, key)
    return library


def _stand_in_if_needed(extension: MissingExtension) -> None:
    """The 0.6 release does not import without `_C`. Later versions do, and then score with
    pycocotools, which a stand-in would keep them from."""
    try:
        importlib.import_module("detectron2.layers")
    except ImportError:
        # detectron2 logs these with its environment.
        vars(extension).update(
            get_compiler_version=lambda: "n/a",
            get_cuda_version=lambda: "n/a",
            has_cuda=lambda: False,
        )
        extension.install()


def patch_detectron2() -> Patch:
    """Makes detectron2's rotated IoU, NMS and RoIAlign run our kernels, with nothing compiled.

    Call it before importing from detectron2. `patch_torchvision` serves its other ops. Patching
    again changes nothing, and so undoes nothing.

    Returns:
        The patch, which can be undone.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 4, 2, 0], [0, 0, 2, 4, 90]])
        >>> with patch_detectron2():
        ...     torch.ops.detectron2.nms_rotated(boxes, torch.tensor([0.4, 0.9]), 0.5)
        tensor([1])
    """
    require_cpu_kernels()
    importlib.import_module("detectron2")  # under `rcnn-ops run`, this patches it
    if _undo_steps:
        return Patch([])
    extension = load_extension("detectron2._C")
    is_missing = isinstance(extension, MissingExtension)
    libraries = [_provide_ops(extension) if is_missing else _override_ops()]
    _undo_steps.append(libraries.clear)  # a library's kernels last as long as it does
    for name, ours in _KERNELS.items():
        if original := getattr(extension, name, None):
            serve = serving(f"detectron2::{name}", ours, original, extension)
            setattr(extension, name, torch.compiler.disable(serve))
            _undo_steps.append(functools.partial(setattr, extension, name, original))
    if is_missing:
        _stand_in_if_needed(extension)
    return Patch(_undo_steps)
