"""Photos with boxes drawn around their objects, and captions where those hide nothing."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

Box = Sequence[float]

_MOST_COVERED = 0.02  # of a box: an object that fills the picture has no room beside it
_SMALLEST_FONT = 8  # px
_CELLS = 1500  # along the longer side, in the map of free room

_font = functools.lru_cache(256)(ImageFont.truetype)


class Mark(NamedTuple):
    box: Box
    label: int
    note: str
    """Follows the class's name, where there is room."""
    colour: str


class _Room:
    """For each cell of the picture, the area of the largest caption that may touch it."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height, self.cell = width, height, max(width / _CELLS, height / _CELLS, 1)
        shape = math.ceil(height / self.cell), math.ceil(width / self.cell)
        self.largest = np.full(shape, np.inf, np.float32)

    def _cells(self, box: Box) -> tuple[slice, slice]:
        x1, y1, x2, y2 = (max(side, 0) / self.cell for side in box)
        return slice(int(y1), math.ceil(y2)), slice(int(x1), math.ceil(x2))

    def take(self, box: Box, share_to_spare: float) -> None:
        cells = self.largest[self._cells(box)]
        np.minimum(cells, share_to_spare * (box[2] - box[0]) * (box[3] - box[1]), out=cells)

    def near(self, box: Box, width: float, height: float) -> Box | None:
        """A free place above the box, below it, in its corner or beside it."""
        x1, y1, x2, y2 = box
        left, gap = max(min(x1, self.width - width), 0), self.cell
        above, below = y1 - height - gap, y2 + gap
        for x, y in (
            (left, above),
            (left, below),
            (left, y1),
            (x2 + gap, y1),
            (x1 - width - gap, y1),
        ):
            place = x, y, x + width, y + height
            is_inside = min(x, y) >= 0 and place[2] <= self.width and place[3] <= self.height
            if is_inside and self.largest[self._cells(place)].min(initial=np.inf) >= width * height:
                return place
        return None


def _wordings(name: str, mark: Mark, usual_size: int) -> Iterator[tuple[str, int]]:
    """Captions with their font sizes, the fullest first."""
    fitting = max(min(usual_size, int(0.6 * (mark.box[3] - mark.box[1]))), _SMALLEST_FONT)
    # A character's caption is the character: a longer one would take its neighbours' room.
    if mark.note and (len(name) > 1 or mark.box[2] - mark.box[0] > 3 * fitting):
        yield f"{name} {mark.note}", fitting
    for share in (1, 0.7, 0.5):
        yield name, max(int(fitting * share), _SMALLEST_FONT)


def draw_marks(pixels: Tensor, marks: Sequence[Mark], class_names: Sequence[str]) -> Image.Image:
    """The first marks have the first choice of room. One that finds none has only its colour."""
    from rcnn_ops.engine.fonts import drawable

    picture = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    unit = max(round(max(picture.size) / 500), 1)
    pen, room = ImageDraw.Draw(picture), _Room(*picture.size)
    for mark in reversed(marks):
        x1, y1, x2, y2 = mark.box
        line = max(min(unit, int(max(x2 - x1, y2 - y1) / 20)), 1)
        outer = max(x1 - line, 0), max(y1 - line, 0), x2 + line - 1, y2 + line - 1
        pen.rectangle(outer, outline=mark.colour, width=line)
        room.take(mark.box, _MOST_COVERED)
    for mark in marks:
        name, font_file = drawable(class_names[mark.label - 1], mark.label)
        for caption, size in _wordings(name, mark, 11 * unit):
            font, margin = _font(font_file, size), max(size // 10, 1)
            left, top, right, bottom = font.getbbox(caption)
            if place := room.near(mark.box, right - left + 2 * margin, bottom - top + 2 * margin):
                x, y, x2, y2 = (math.floor(side) for side in place)
                pen.rectangle((x, y, x2 - 1, y2 - 1), fill=mark.colour)
                pen.text((x + margin - left, y + margin - top), caption, "white", font)
                room.take(place, 0)
                break
    return picture


def draw_detections(
    pixels: Tensor, found: dict[str, Tensor], class_names: Sequence[str], least_score: float
) -> Image.Image:
    from matplotlib.colors import TABLEAU_COLORS

    palette = [str(colour) for colour in TABLEAU_COLORS.values()]
    rows = zip(*(found[key].tolist() for key in ("boxes", "labels", "scores")), strict=True)
    marks = [
        Mark(box, label, f"{score:.0%}", palette[(label - 1) % len(palette)])
        for box, label, score in rows
        if score >= least_score
    ]
    return draw_marks(pixels, marks, class_names)
