"""Serves the functions of another library's compiled extension, which may be missing."""

import importlib
import importlib.machinery
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from torch import Tensor
from torch.compiler import is_compiling
from torch.jit import is_tracing

from rcnn_ops._native import has_kernels_for
from rcnn_ops.integration import _counting
from rcnn_ops.integration._patching import must_not_hand_on

Function = Callable[..., Any]


class NotServed(Exception):
    """Raised by an adapter for a call that we would answer otherwise. It says what about it."""


def require_kernels_for(tensor: Tensor) -> None:
    if not has_kernels_for(tensor):
        raise NotServed(f"tensors on {tensor.device.type}")


class MissingExtension(types.ModuleType):
    """Stands in for an extension that does not import. Its functions raise when they are called."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name)
        self._problem = problem
        self.__spec__ = importlib.machinery.ModuleSpec(name, loader=None)

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):  # inspect and pickle ask every module for such names
            raise AttributeError(name)
        return lambda *args, **kwargs: self.refuse(f"{self.__name__}.{name}", "this op")

    def refuse(self, op: str, what: str) -> NoReturn:
        _count(op, "refused")
        raise NotImplementedError(
            f"{op}: rcnn_ops does not serve {what}, and the compiled {self.__name__} that would "
            f"does not import ({self._problem})"
        ) from None

    def install(self) -> None:
        package, _, name = self.__name__.rpartition(".")
        sys.modules[self.__name__] = self
        setattr(sys.modules[package], name, self)


def load_extension(name: str) -> Any:
    """The compiled module or, if it is absent or was built for another torch, a stand-in."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        return MissingExtension(name, str(error))


def _count(op: str, outcome: str) -> None:
    if not is_compiling():
        _counting.count(op, outcome)


def serving(op: str, ours: Function, original: Function, extension: Any) -> Function:
    """`ours`, but for the calls that it does not take: `original` gets those, if it is compiled."""

    def serve_alone(*args: Any, **kwargs: Any) -> Any:
        try:
            result = ours(*args, **kwargs)
        except NotServed as reason:
            extension.refuse(op, str(reason))
        _count(op, "served")
        return result

    def serve_or_hand_on(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing():  # ONNX export knows the original
            try:
                result = ours(*args, **kwargs)
            except (NotServed, RuntimeError, ValueError, TypeError, IndexError) as error:
                if must_not_hand_on(error):
                    raise
            else:
                _count(op, "served")
                return result
        _count(op, "handed on")
        return original(*args, **kwargs)

    serve = serve_alone if isinstance(extension, MissingExtension) else serve_or_hand_on
    # torch.compile allows each code object a few compilations, which these must not share.
    serve.__code__ = serve.__code__.replace(co_name=f"serve_{ours.__name__}")
    return serve
