"""Sends the calls of a Python function elsewhere, also through names that were imported earlier."""

import inspect
import sys
import types
from collections.abc import Callable
from typing import Any


def can_redirect(function: Any) -> bool:
    """Whether it is a plain function, each of whose arguments can be given by name or position."""
    if not isinstance(function, types.FunctionType) or function.__closure__:
        return False
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return all(one.kind == one.POSITIONAL_OR_KEYWORD for one in parameters)


def copy_of(function: Any) -> Any:
    """A function that goes on doing what `function` does now."""
    return types.FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__
    )


def redirect(function: Any, target: Callable[..., Any]) -> Callable[[], None]:
    """Makes `function` call `target` with all its arguments by name. Returns the way to undo it.

    Only the function's code changes, to code with the same parameters, because torch.compile
    remembers those; and with the same place in the same file, where TorchScript reads the source.
    """
    code = function.__code__
    names = code.co_varnames[: code.co_argcount]
    target_name = f"_rcnn_ops_{code.co_name}"
    by_name = ", ".join(f"{name}={name}" for name in names)
    made: dict[str, Any] = {}
    exec(f"def {code.co_name}({', '.join(names)}): return {target_name}({by_name})", made)
    # This stays after the undoing, for a thread that has just entered the new code.
    function.__globals__[target_name] = target
    function.__code__ = made[code.co_name].__code__.replace(
        co_filename=code.co_filename, co_firstlineno=code.co_firstlineno
    )
    return lambda: setattr(function, "__code__", code)


def rebind(replacements: list[tuple[Any, Any]]) -> None:
    """In every imported module, points the names of each pair's first object at its second.

    This is for callables whose code cannot be changed.
    """
    new_by_id = {id(old): new for old, new in replacements}
    for module in list(sys.modules.values()):
        if issubclass(type(module), types.ModuleType):
            # Asking a lazy module for its names in the usual way would load it.
            names = object.__getattribute__(module, "__dict__")
            for name, value in list(names.items()):
                if id(value) in new_by_id:
                    names[name] = new_by_id[id(value)]
