"""Calls a function once the program has imported a module."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Actions = dict[str, Callable[[], None]]


class _Loader:
    """Stands in for a module's own loader until the module runs."""

    def __init__(self, spec: ModuleSpec, waiting: Actions) -> None:
        self._spec, self._waiting = spec, waiting
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        if action := self._waiting.pop(self._spec.name, None):
            action()


class _Finder:
    def __init__(self, waiting: Actions) -> None:
        self._waiting = waiting
        self._being_found: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._waiting or name in self._being_found:
            return None
        self._being_found.add(name)  # another finder may also ask all the others
        try:
            specs = (
                finder.find_spec(name, path, target)
                for finder in sys.meta_path
                if hasattr(finder, "find_spec")
            )
            spec = next(filter(None, specs), None)
        finally:
            self._being_found.remove(name)
        if spec is not None and spec.loader is not None:  # a bare folder has none
            vars(spec)["loader"] = _Loader(spec, self._waiting)
        return spec


def after_imports(actions: Actions) -> None:
    """Calls each action once, as soon as the module of its name has run."""
    waiting = {name: action for name, action in actions.items() if name not in sys.modules}
    sys.meta_path.insert(0, _Finder(waiting))
    for name, action in actions.items():
        if name not in waiting:  # a .pth file imported it
            action()
