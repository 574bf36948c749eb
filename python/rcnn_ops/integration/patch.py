"""Sends calls of torchvision's ops to ours. `served_by_patch.py` says which.

Its compiled ops get our kernels in torch's dispatcher, so graphs still hold torchvision's ops. Its
Python functions are redirected in eager calls, and are their own selves to compilers and tracers.
"""

import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.jit import is_tracing

from rcnn_ops._native import BACKENDS, has_kernels_for
from rcnn_ops._torch_private import transforms_are_active
from rcnn_ops.integration import _counting
from rcnn_ops.integration._redirect import can_redirect, copy_of, redirect
from rcnn_ops.integration._second_derivatives import with_second_derivatives
from rcnn_ops.integration.served_by_patch import FUNCTIONS, KERNELS, Served
from rcnn_ops.ops._define import has_tangent

Undo = Callable[[], None]

_DEVICES = [device for device, backend in BACKENDS.items() if not backend.problem]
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


def must_not_hand_on(error: Exception) -> bool:
    """Whether another library, given the call that we refused, would read foreign memory."""
    return "has batch index" in str(error)


def _attempt(ours: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Our result, or None for a call that torchvision is to answer, or to refuse in its words."""
    try:
        return ours(*args, **kwargs)
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        if must_not_hand_on(error):
            raise
        return None


def _serve_function(function: Any, served: Served) -> Undo:
    original, name = copy_of(function), f"torchvision.ops.{function.__name__}"

    def serve(**arguments: Any) -> Any:
        if is_compiling():
            return original(**arguments)
        is_ours = not (is_tracing() or transforms_are_active()) and _are_plain(arguments.values())
        result = _attempt(served.ours, **arguments) if is_ours else None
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


def _kernel(name: str, ours: Callable[..., Any], original: Any, keys: Any, *arguments: Any) -> Any:
    result = _attempt(ours, *arguments) if has_kernels_for(arguments[0]) else None
    _counting.count(name, "handed on" if result is None else "served")
    return original.call_boxed(keys, *arguments) if result is None else result


def override_kernels(
    library: torch.library.Library, kernels: dict[str, Callable[..., Any]]
) -> None:
    """Puts ours in front of the compiled kernels of `library`'s namespace, while it lasts."""
    # After a graph break, torch.compile would otherwise try to compile the kernel's own Python.
    uncompiled_kernel = torch.compiler.disable(_kernel)
    for name, ours in kernels.items():
        full_name = f"{library.ns}::{name}"
        for device in _DEVICES:
            try:
                original = torch.library.get_kernel(full_name, device)
            except RuntimeError:  # this version lacks the op, or was built without the device
                continue
            kernel = functools.partial(uncompiled_kernel, full_name, ours, original)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                library.impl(name, kernel, device, with_keyset=True, allow_override=True)


def _serve_kernels() -> Undo:
    libraries = [torch.library.Library("torchvision", "IMPL")]
    override_kernels(libraries[0], KERNELS)
    return libraries.clear


def require_cpu_kernels() -> None:
    if "CPU" not in _DEVICES:
        raise RuntimeError(f"rcnn_ops has no CPU kernels: {BACKENDS['CPU'].problem}")


class Patch:
    """What a patch changed. `undo()`, or leaving a `with` block, changes it back."""

    def __init__(self, undo_steps: list[Undo]) -> None:
        self._undo_steps = undo_steps

    def undo(self) -> None:
        while self._undo_steps:
            self._undo_steps.pop()()
        self._undo_steps = []  # a later patch fills the same list

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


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
