"""The rule by which `torch.vmap` runs every op. Torch's own fallback takes no lists of tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _item(argument: Any, dimension: Any, index: int) -> Any:
    """`dimension` is the mapped one, None if there is none, or a list of those for a list."""
    if dimension is None:
        return argument
    if isinstance(argument, Tensor):
        return argument.select(dimension, index)
    return [_item(*pair, index) for pair in zip(argument, dimension, strict=True)]


def once_per_item(
    op: Callable[..., Any], info: Any, dimensions: tuple[Any, ...], *arguments: Any
) -> tuple[Any, Any]:
    """Returns the stacked results, and the dimension along which they are stacked."""
    if info.batch_size == 0:
        raise RuntimeError(f"vmap of {op} is over 0 items, expected at least 1")
    results = [op(*_item(arguments, dimensions, index)) for index in range(info.batch_size)]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    tuple_or_list = type(results[0])
    stacked = tuple_or_list(torch.stack(outputs) for outputs in zip(*results, strict=True))
    return stacked, tuple_or_list(0 for _ in stacked)
