"""Users' names and paths on a terminal, where they must stay legible text."""

import logging
import unicodedata
from collections.abc import Sequence

from rcnn_ops.data import Dataset, SkippedFile

logger = logging.getLogger(__name__)


def escaped(text: str) -> str:
    """With escapes in place of control characters and of bytes that are no text."""
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in ("Cc", "Cs") else character
        for character in text
    )


def columns(text: str) -> int:
    """How many a terminal gives it."""
    spacing = [one for one in text if unicodedata.category(one) not in ("Mn", "Me", "Cf")]
    return sum(2 if unicodedata.east_asian_width(one) in "WF" else 1 for one in spacing)


def report_skipped(skipped: Sequence[SkippedFile]) -> None:
    if skipped:
        lines = "".join(f"\n  {escaped(str(file))}" for file in skipped)
        logger.warning("Files skipped, wholly or in part: %d%s", len(skipped), lines)


def report_dataset(dataset: Dataset) -> None:
    logger.info("\n".join(map(escaped, dataset.summary().split("\n"))))
    report_skipped(dataset.skipped_files)
