"""Users' names and paths on a terminal or in a picture, where they must stay legible text."""

import functools
import logging
import unicodedata
from collections.abc import Sequence

from matplotlib import font_manager, ft2font

from rcnn_ops.data import Dataset, SkippedFile

logger = logging.getLogger(__name__)

_SCORE_CHARACTERS = ": .%0123456789"  # they follow the name, in the same font


def plain(text: str) -> str:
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
        lines = "".join(f"\n  {plain(str(file))}" for file in skipped)
        logger.warning("Files skipped, wholly or in part: %d%s", len(skipped), lines)


def report_dataset(dataset: Dataset) -> None:
    logger.info("\n".join(map(plain, dataset.summary().split("\n"))))
    report_skipped(dataset.skipped_files)


@functools.cache
def _characters(font: str) -> frozenset[int]:
    try:
        face = ft2font.FT2Font(font)
    except (OSError, RuntimeError):
        return frozenset()
    # This font has one placeholder for all the letters of a script.
    is_real = face.scalable and "lastresort" not in face.family_name.replace(" ", "").lower()
    return frozenset(face.get_charmap() if is_real else ())


@functools.cache
def drawable(name: str, label: int) -> tuple[str, str]:
    """The caption of a class and its font's file. If no font has the name, it shows the label."""
    usual = str(font_manager.findfont("DejaVu Sans"))
    installed = sorted(
        font_manager.fontManager.ttflist,
        key=lambda font: (font.style != "normal", font.weight != 400, font.fname),
    )
    caption = plain(name)
    for font in (usual, *(font.fname for font in installed)):
        if _characters(font).issuperset(map(ord, caption + _SCORE_CHARACTERS)):
            return caption, font
    logger.warning("No font here has the letters of %s, so it is drawn as #%d", caption, label)
    known = "".join(one for one in caption if ord(one) in _characters(usual))
    return f"#{label} {known}".strip(), usual
