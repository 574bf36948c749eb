"""Finds a font that has the letters of a class's name."""

import functools
import logging

from matplotlib import font_manager, ft2font

from rcnn_ops.engine.text import escaped

logger = logging.getLogger(__name__)

_SCORE_CHARACTERS = ": .%0123456789"  # they follow the name, in the same font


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
    caption = escaped(name)
    for font in (usual, *(font.fname for font in installed)):
        if _characters(font).issuperset(map(ord, caption + _SCORE_CHARACTERS)):
            return caption, font
    logger.warning("No font here has the letters of %s, so it is drawn as #%d", caption, label)
    known = "".join(one for one in caption if ord(one) in _characters(usual))
    return f"#{label} {known}".strip(), usual
