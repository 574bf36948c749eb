"""Lines of numbers on a sheet."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rcnn_ops.pages.camera import A4, Camera
from rcnn_ops.pages.handwriting import Handwriting, Pen

_MOST_DIGITS = 400
_SHARE_OF_SPARSE_PAGES = 0.15
_MARGIN = 6  # mm


class Digit(NamedTuple):
    value: int
    box: tuple[int, int, int, int]
    """`(x, y, width, height)` of its ink, which may reach outside the picture."""


class Hand(NamedTuple):
    """How hard the writing is to read."""

    tightest_gap: float = 0.0
    """Between digits, in shares of their height."""
    longest_number: int = 6
    share_of_thin_pens: float = 0.55
    """Of the lines. The others keep their writers' own strokes."""


def _pen(random: np.random.Generator, camera: Camera, digit_mm: float, hand: Hand) -> Pen:
    millimetres = min(random.uniform(0.25, 1.1), digit_mm / 7)
    is_thin = random.random() >= 1 - hand.share_of_thin_pens
    width = millimetres * camera.pixels_per_mm if is_thin else None
    return Pen(width, random.normal(0, 0.12), random.uniform(0.8, 1.15))


def _put(ink: NDArray[np.float32], stroke: NDArray[np.float32], x: int, y: int) -> bool:
    """Whether any of it is in the picture."""
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + stroke.shape[1], ink.shape[1]), min(y + len(stroke), len(ink))
    if left >= right or top >= bottom:
        return False
    patch = ink[top:bottom, left:right]
    np.maximum(patch, stroke[top - y : bottom - y, left - x : right - x], out=patch)
    return True


def write_numbers(
    handwriting: Handwriting,
    camera: Camera,
    digit_mm: float,
    random: np.random.Generator,
    hand: Hand,
) -> tuple[NDArray[np.float32], list[Digit]]:
    """How much of each pixel is ink, and the digits."""
    ink = np.zeros((camera.height, camera.width), np.float32)
    digits: list[Digit] = []
    low, high = camera.in_view()
    low = np.maximum(low - digit_mm / 2, _MARGIN + digit_mm / 2)
    high = np.minimum(high + digit_mm / 2, A4 - _MARGIN - digit_mm / 2)
    pitch = digit_mm * (1 + hand.tightest_gap + random.uniform(0.2, 0.9))
    lines = np.arange(low[1] + random.uniform(0, pitch / 2), high[1], pitch)
    is_sparse = random.random() < _SHARE_OF_SPARSE_PAGES
    # Shuffled, so that the lines that are left out are all over the page.
    for y in random.permutation(lines)[: 1 + len(lines) // 3 if is_sparse else None]:
        pen, pressure = _pen(random, camera, digit_mm, hand), random.uniform(0.65, 1)
        gap, x = hand.tightest_gap + random.exponential(0.12), low[0] + random.uniform(0, digit_mm)
        while x < high[0] - digit_mm:
            for index in random.integers(
                len(handwriting.values), size=random.integers(hand.longest_number) + 1
            ):
                if x > high[0] - digit_mm / 2 or len(digits) == _MOST_DIGITS:
                    break
                height = digit_mm * camera.pixels_per_mm * random.uniform(0.87, 1.13)
                stroke = handwriting.write(index, height, camera.angle + random.normal(0, 0.1), pen)
                rows, columns = stroke.shape
                x += columns / camera.pixels_per_mm / 2
                centre = camera.pixels_of((x, y + digit_mm * random.normal(0, 0.05)))
                left, top = round(centre[0] - columns / 2), round(centre[1] - rows / 2)
                if _put(ink, stroke * pressure, left, top):
                    digits.append(Digit(int(handwriting.values[index]), (left, top, columns, rows)))
                x += columns / camera.pixels_per_mm / 2 + digit_mm * (gap + random.uniform(0, 0.1))
            x += digit_mm * (0.6 + random.exponential(0.5))
    return ink, digits
