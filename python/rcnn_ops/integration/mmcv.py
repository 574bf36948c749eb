"""Serves `mmcv.ops`, with or without mmcv's compiled extension.

Ops without a gradient replace functions of the extension, so mmcv's own Python still handles their
arguments and results. Those with one replace its public functions, which saves a copy.
"""

import functools
import importlib
from typing import Any

import torch

from rcnn_ops.integration import mmcv_boxes, mmcv_deformable, mmcv_layers
from rcnn_ops.integration._extension import Function, MissingExtension, load_extension, serving
from rcnn_ops.integration._patching import Patch, Undo, require_cpu_kernels
from rcnn_ops.integration._redirect import rebind

# By their names in `mmcv._ext`.
_KERNELS: dict[str, Function] = {
    "nms": mmcv_boxes.nms,
    "softnms": mmcv_boxes.soft_nms,
    "nms_rotated": mmcv_boxes.nms_rotated,
    "bbox_overlaps": mmcv_boxes.bbox_overlaps,
    "box_iou_rotated": mmcv_boxes.box_iou_rotated,
}
# By their modules in `mmcv.ops`. Each has the name of the function that it replaces.
_FUNCTIONS: dict[str, Function] = {
    "roi_align": mmcv_layers.roi_align,
    "roi_align_rotated": mmcv_layers.roi_align_rotated,
    "focal_loss": mmcv_layers.sigmoid_focal_loss,
    "diff_iou_rotated": mmcv_layers.diff_iou_rotated_2d,
}

# These are no faster than mmcv's own, so they serve only where it is not compiled.
_SPARE_KERNELS: dict[str, Function] = {
    "ms_deform_attn_forward": mmcv_deformable.deformable_attention,
    "ms_deform_attn_backward": mmcv_deformable.deformable_attention_backward,
}
_SPARE_FUNCTIONS: dict[str, Function] = {
    "deform_conv": mmcv_deformable.deform_conv2d,
    "modulated_deform_conv": mmcv_deformable.modulated_deform_conv2d,
}

_undo_steps: list[Undo] = []
"""Those of the patch in force."""


def provide_extension() -> Any:
    """`mmcv._ext`, without which `mmcv.ops` does not import: the compiled one, or a stand-in."""
    import mmcv

    if not mmcv.__version__.startswith("2."):
        raise RuntimeError(f"mmcv is {mmcv.__version__}, expected 2.x, whose ops rcnn_ops knows")
    extension = load_extension("mmcv._ext")
    if isinstance(extension, MissingExtension):
        # mmcv logs these with its environment.
        vars(extension).update(
            get_compiler_version=lambda: "n/a", get_compiling_cuda_version=lambda: "n/a"
        )
        extension.install()
    return extension


def _serve_kernel(extension: Any, name: str, ours: Function) -> Undo:
    original = getattr(extension, name)
    serve = serving(f"mmcv.ops.{ours.__name__}", ours, original, extension)
    setattr(extension, name, torch.compiler.disable(serve))  # as opaque as the one it replaces
    return functools.partial(setattr, extension, name, original)


def _serve_functions(extension: Any, functions: dict[str, Function]) -> Undo:
    replacements = []
    for module_name, ours in functions.items():
        module = importlib.import_module(f"mmcv.ops.{module_name}")
        original = getattr(module, ours.__name__)
        serve = serving(f"mmcv.ops.{ours.__name__}", ours, original, extension)
        # pickle finds it by these, and `inspect` its signature.
        functools.update_wrapper(serve, ours).__module__ = module.__name__
        replacements.append((original, serve))
    rebind(replacements)
    return lambda: rebind([(serve, original) for original, serve in replacements])


def _serve_rotated_layer() -> Undo:
    """It alone goes past the public function, to an `apply` that ONNX export needs unchanged."""
    module = importlib.import_module("mmcv.ops.roi_align_rotated")
    layer, original = module.RoIAlignRotated, module.RoIAlignRotated.forward

    def forward(self: Any, input: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
        options = self.spatial_scale, self.sampling_ratio, self.aligned, self.clockwise
        return module.roi_align_rotated(input, rois, self.output_size, *options)

    layer.forward = forward
    return functools.partial(setattr, layer, "forward", original)


def patch_mmcv() -> Patch:
    """Makes `mmcv.ops` run our kernels, and work with no compiled mmcv.

    Call it before importing mmdet, mmrotate or `mmcv.ops`. A call that we would answer otherwise,
    or not at all, goes to the compiled mmcv. Without one it raises `NotImplementedError`, with the
    op's name. Patching again changes nothing, and so undoes nothing.

    Returns:
        The patch, which can be undone.

    Example:
        >>> with patch_mmcv():
        ...     from mmcv.ops import bbox_overlaps
        ...     bbox_overlaps(torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[0.0, 0, 2, 1]]))
        tensor([[0.5000]])
    """
    require_cpu_kernels()
    extension = provide_extension()
    importlib.import_module("mmcv.ops")  # under `rcnn-ops run`, this patches it
    if _undo_steps:
        return Patch([])
    kernels, functions = _KERNELS, _FUNCTIONS
    if isinstance(extension, MissingExtension):
        kernels, functions = kernels | _SPARE_KERNELS, functions | _SPARE_FUNCTIONS
    _undo_steps.append(_serve_functions(extension, functions))
    _undo_steps.append(_serve_rotated_layer())
    for name, ours in kernels.items():
        _undo_steps.append(_serve_kernel(extension, name, ours))
    return Patch(_undo_steps)
