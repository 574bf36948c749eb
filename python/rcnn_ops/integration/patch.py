"""Sends calls of torchvision's ops to ours. `served_by_patch.py` says which.

Its compiled ops get our kernels in torch's dispatcher, so graphs still hold torchvision's ops. Its
Python functions are redirected in eager calls, and are their own selves to compilers and tracers.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.jit import is_tracing

from rcnn_ops._native import has_kernels_for
from rcnn_ops._torch_private import transforms_are_active
from rcnn_ops.integration import _counting
from rcnn_ops.integration._patching import (
    Patch,
    Undo,
    attempt,
    override_kernels,
    require_cpu_kernels,
)
from rcnn_ops.integration._redirect import can_redirect, copy_of, redirect
from rcnn_ops.integration._second_derivatives import with_second_derivatives
from rcnn_ops.integration.served_by_patch import FUNCTIONS, KERNELS, Served
from rcnn_ops.ops._define import has_tangent

_TENSOR_TYPES = frozenset([Tensor, torch.nn.Parameter])
_OPTION_TYPES = frozenset([int, float, bool, str, type(None)])

_undo_steps: list[Undo] = []
"""Those of the patch in force."""


def _are_plain(values: Iterable[Any]) -> bool:
    """Whether no value is of a subclass, of another library, on a device that we lack, or dual."""
    for value in values:
        kind = type(value)
        if kind in _TENSOR_TYPES:
            plain = has_kernels_for(value) and not has_tangent(value)
        else:
            plain = kind in _OPTION_TYPES or (kind in (list, tuple) and _are_plain(value))
        if not plain:
            return False
    return True


def _serve_function(function: Any, served: Served) -> Undo:
    original, name = copy_of(function), f"torchvision.ops.{function.__name__}"

    def serve(**arguments: Any) -> Any:
        if is_compiling():
            return original(**arguments)
        is_ours = not (is_tracing() or transforms_are_active()) and _are_plain(arguments.values())
        result = attempt(served.ours, **arguments) if is_ours else None
        if result is None:
            _counting.count(name, "handed on")
            return original(**arguments)
        _counting.count(name, "served")
        if served.has_second_derivatives and result.requires_grad:
            return with_second_derivatives(result, original, arguments)
        return result

    # torch.compile allows each code object a few compilations, which these must not share.
    serve.__code__ = serve.__code__.replace(co_name=f"serve_{function.__name__}")
    return redirect(function, serve)


def _serve_kernels() -> Undo:
    libraries = [torch.library.Library("torchvision", "IMPL")]
    override_kernels(libraries[0], KERNELS)
    return libraries.clear


def patch_torchvision() -> Patch:
    """Makes torchvision's ops run our kernels, wherever they were imported.

    It serves NMS, every IoU and its loss, `roi_align`, `roi_pool`, `sigmoid_focal_loss` and
    `masks_to_boxes`. A call that we would answer otherwise, or not at all, still goes to
    torchvision. Patching again changes nothing, and so undoes nothing.

    Returns:
        The patch, which can be undone.

    Example:
        >>> import torchvision
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10]])
        >>> with patch_torchvision():
        ...     torchvision.ops.nms(boxes, torch.tensor([0.4, 0.9]), 0.5)
        tensor([1])
    """
    import torchvision

    require_cpu_kernels()
    if _undo_steps:
        return Patch([])
    _undo_steps.append(_serve_kernels())
    for name, served in FUNCTIONS.items():
        function: Any = getattr(torchvision.ops, name, None)
        # What someone else has put in torchvision's place is theirs.
        if can_redirect(function) and function.__globals__["__name__"].startswith("torchvision."):
            _undo_steps.append(_serve_function(function, served))
    return Patch(_undo_steps)
