"""Shows how far training is: as a bar on a terminal, and as lines where the output is piped."""

import contextlib
import logging
import math

from tqdm import tqdm

logger = logging.getLogger(__name__)

_MOST_SECONDS_BETWEEN_LINES = 60


class Progress(contextlib.AbstractContextManager["Progress"]):
    def __init__(self, progress: float, is_shown: bool) -> None:
        self._is_shown, self._last_line = is_shown, (-math.inf, -math.inf)
        self._bar = tqdm(
            desc="Training",
            total=1,
            initial=progress,
            disable=None if is_shown else True,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
        )

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def advance_to(self, progress: float) -> None:
        self._bar.update(progress - self._bar.n)

    def report(self, progress: float, entry: dict[str, float]) -> None:
        """`entry` is the log's."""
        loss = sum(value for name, value in entry.items() if name.startswith("loss"))
        state = f"epoch {entry['epoch']:.1f}, loss {loss:.3f}"
        self._bar.set_postfix_str(state)
        if "AP" in entry:
            state += f", validation AP {entry['AP']:.3f}, AP50 {entry['AP50']:.3f}"
        last_progress, last_seconds = self._last_line
        is_due = (
            progress - last_progress >= 0.1
            or entry["seconds"] - last_seconds >= _MOST_SECONDS_BETWEEN_LINES
        )
        if self._is_shown and ("AP" in entry or (self._bar.disable and is_due)):
            self._last_line = progress, entry["seconds"]
            clock = tqdm.format_interval(entry["seconds"])
            with tqdm.external_write_mode():
                logger.info("Training %3.0f%% after %s: %s", 100 * progress, clock, state)
