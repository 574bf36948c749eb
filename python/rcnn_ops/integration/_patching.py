"""What the patches share: undoing, handing calls on, and overriding another library's kernels."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from rcnn_ops._native import BACKENDS, has_kernels_for
from rcnn_ops.integration import _counting

Undo = Callable[[], None]

_DEVICES = [device for device, backend in BACKENDS.items() if not backend.problem]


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


def require_cpu_kernels() -> None:
    if "CPU" not in _DEVICES:
        raise RuntimeError(f"rcnn_ops has no CPU kernels: {BACKENDS['CPU'].problem}")


def must_not_hand_on(error: Exception) -> bool:
    """Whether another library, given the call that we refused, would read foreign memory."""
    return "has batch index" in str(error)


def attempt(ours: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Our result, or None for a call that the other library is to answer or refuse."""
    try:
        return ours(*args, **kwargs)
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        if must_not_hand_on(error):
            raise
        return None


def _kernel(name: str, ours: Callable[..., Any], original: Any, keys: Any, *arguments: Any) -> Any:
    result = attempt(ours, *arguments) if has_kernels_for(arguments[0]) else None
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
