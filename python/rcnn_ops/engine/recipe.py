"""How long and how fast a run trains."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rcnn_ops.errors import InputError

_WARM_UP = 0.05


@dataclass
class Recipe:
    epochs: float | None
    minutes: float | None
    batch_size: int
    """Images per step in each process."""
    learning_rate: float
    seed: int
    pretrained: bool
    flip: bool = False

    def check(self, may_skip_descent: bool) -> None:
        if self.epochs is not None and self.minutes is not None:
            raise InputError("give epochs or minutes, not both")
        for name in ("epochs", "minutes", "batch_size", "learning_rate"):
            value = getattr(self, name)
            is_skipped = may_skip_descent and (name, value) == ("epochs", 0)
            if value is not None and not 0 < value < math.inf and not is_skipped:
                raise InputError(f"{name} is {value}, expected a positive number")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"seed is {self.seed}, expected from 0 to 2^31 - 1")

    def rate_at(self, progress: float) -> float:
        """A warm-up, and a cosine down to 0."""
        warmth = min((progress + 0.002) / _WARM_UP, 1)
        return self.learning_rate * warmth * (1 + math.cos(math.pi * progress)) / 2


def class_that_a_mirror_changes(class_names: Sequence[str]) -> str | None:
    """The first that is a single character, or that says left or right."""
    for name in class_names:
        words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}
        if len(name) == 1 or words & {"left", "right"}:
            return name
    return None
