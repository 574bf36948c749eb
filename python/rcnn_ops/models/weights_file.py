"""Checks that a file of weights fits a backbone.

timm loads a backbone leniently, because it has no classifier, and does not tell what was missing.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook


class LoadReport:
    """What `load_state_dict` made of the network that was built and loaded under `watching`."""

    def __init__(self) -> None:
        self._modules: dict[str, nn.Module] = {}
        self._missing: list[str] = []
        self._unexpected: list[str] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        hooks: dict[nn.Module, Any] = {}

        def watch(parent: nn.Module, name: str, child: nn.Module | None) -> None:
            if parent not in hooks:
                hooks[parent] = parent.register_load_state_dict_post_hook(
                    lambda module, keys: self._note(module, keys)
                )

        try:
            with register_module_module_registration_hook(watch):
                yield
        finally:
            for hook in hooks.values():
                hook.remove()

    def _note(self, module: nn.Module, keys: Any) -> None:
        """The outermost module reports last, and the keys are named from there."""
        self._modules = dict(module.named_modules())
        self._missing, self._unexpected = keys.missing_keys, keys.unexpected_keys

    def misfit(self, network: nn.Module) -> str | None:
        """What is wrong with the layers that `network` has kept, if anything."""
        kept = {module for module in network.modules() if list(module.parameters())}
        missing = [
            key
            for key in self._missing
            if self._modules.get(key.rpartition(".")[0]) in kept
            and not key.endswith("num_batches_tracked")
        ]
        if missing:
            return f"they lack {len(missing)} of its tensors, such as {missing[0]}"
        for key in self._unexpected:  # a deeper network of the family has all of its tensors too
            owner = key
            while owner not in self._modules:
                owner = owner.rpartition(".")[0]
            is_stage = isinstance(self._modules[owner], (nn.Sequential, nn.ModuleList))
            if key.endswith(".weight") and owner and is_stage and self._modules[owner] in kept:
                return f"it has no place for their {key}"
        return None
