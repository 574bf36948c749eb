"""Where the patches tell what became of each call. `rcnn-ops run` listens."""

from collections.abc import Callable


def _ignore(op: str, outcome: str) -> None:
    pass


count: Callable[[str, str], None] = _ignore
"""Takes an op's name, and "served", "handed on" or "refused". Compiled code must not call it."""
