"""A sheet on a desk, in some light, as a camera or a scanner shows it. Pictures are uint8 RGB."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from rcnn_ops.pages.camera import A4, Camera

Picture = NDArray[Any]

_SUBPIXEL_BITS = 4


def _fixed_point(camera: Camera, points: Any) -> NDArray[np.int32]:
    return (camera.pixels_of(points) * (1 << _SUBPIXEL_BITS)).astype(np.int32)


def _smooth_noise(random: Generator, camera: Camera, across: float, down: float) -> Picture:
    """From 0 to 1, and changing over that many mm."""
    cells = [
        camera.height / camera.pixels_per_mm / down,
        camera.width / camera.pixels_per_mm / across,
    ]
    coarse = random.random([int(count) + 2 for count in cells], np.float32)
    return cv2.resize(coarse, (camera.width, camera.height), interpolation=cv2.INTER_CUBIC)


def _paint(picture: Picture, colour: Any, cover: Picture) -> Picture:
    paint = cv2.add(np.zeros_like(picture), (*map(float, colour), 0))
    return cv2.blendLinear(paint, picture, cover, 1 - cover)


def _strokes(camera: Camera, segments: Any, width_mm: float) -> Picture:
    """How much of each pixel the `[N, 2, 2]` segments cover."""
    cover = np.zeros((camera.height, camera.width), np.uint8)
    width = width_mm * camera.pixels_per_mm
    lines = list(_fixed_point(camera, segments))
    cv2.polylines(cover, lines, False, 255, max(round(width), 1), cv2.LINE_AA, _SUBPIXEL_BITS)
    return cover.astype(np.float32) * (min(width, 1) / 255)


def unruled(random: Generator) -> Any:
    """With specks, from a few to thousands."""
    starts = random.uniform(0, A4, (int(np.exp(random.uniform(2, 8.3))), 1, 2))
    return starts + random.normal(0, 0.3, (len(starts), 2, 2))


def lined(random: Generator) -> Any:
    margin = random.uniform(15, 35)
    rules = [
        [(0, y), (A4[0], y)] for y in np.arange(random.uniform(2, 9), A4[1], random.uniform(6, 12))
    ]
    return [*rules, [(margin, 0), (margin, A4[1])]]


def squared(random: Generator) -> Any:
    steps = np.arange(random.uniform(0, 5), A4[1], random.uniform(4, 10))
    rules = [[(0, y), (A4[0], y)] for y in steps]
    return rules + [[(x, 0), (x, A4[1])] for x in steps[steps < A4[0]]]


def dotted(random: Generator) -> Any:
    dots = np.mgrid[5 : A4[0] : 5, 5 : A4[1] : 5].reshape(2, -1).T
    return np.stack([dots, dots + random.uniform(0.1, 0.3)], 1)


def tabled(random: Generator) -> Any:
    """A form's wide cells."""
    rules = [[(8, y), (202, y)] for y in np.arange(8, 290, random.uniform(14, 30))]
    return rules + [[(x, 8), (x, 289)] for x in np.linspace(8, 202, random.integers(3, 7))]


def grain(random: Generator, camera: Camera) -> Picture:
    """Streaks that run down or across, or patches."""
    fine, coarse = np.exp(random.uniform((0, 2), (2.5, 4)))
    across, down = (fine, coarse) if random.random() < 0.7 else (coarse, fine)
    return _smooth_noise(random, camera, across, down)


def cloth(random: Generator, camera: Camera) -> Picture:
    check = random.uniform(5, 25) * camera.pixels_per_mm
    rows, columns = (np.arange(side) // check % 2 for side in (camera.height, camera.width))
    return np.add.outer(rows / 2, columns / 2).astype(np.float32)


class Style(NamedTuple):
    """One of each is chosen for a page."""

    rulings: tuple[Callable[[Generator], Any], ...]
    desks: tuple[Callable[[Generator, Camera], Picture], ...]
    papers: tuple[tuple[int, int, int], ...]
    inks: tuple[tuple[int, int, int], ...]
    most_blots: int = 0


def _blots(count: int, camera: Camera, random: Generator) -> Picture:
    """Dots about the size of the smallest digits, which would otherwise be read as 8s."""
    cover = np.zeros((camera.height, camera.width), np.uint8)
    for x, y in random.integers((camera.width, camera.height), size=(count, 2)).tolist():
        radii, shade = random.integers(2, 8, 2).tolist(), random.uniform(80, 255)
        cv2.ellipse(cover, (x, y), radii, random.uniform(0, 180), 0, 360, shade, -1, cv2.LINE_AA)
    return cover.astype(np.float32) / 255


def written_sheet(style: Style, camera: Camera, ink: Picture, random: Generator) -> Picture:
    def one_of(options: Any) -> Any:
        return options[random.integers(len(options))]

    paper = np.multiply(one_of(style.papers), random.uniform(0.95, 1, 3))
    picture = cv2.add(np.zeros((camera.height, camera.width, 3), np.uint8), (*paper, 0))
    rules = _strokes(camera, one_of(style.rulings)(random), random.uniform(0.15, 0.4))
    picture = _paint(picture, paper * random.uniform(0.5, 0.9) * (0.9, 1, 1.15), rules)
    if style.most_blots and random.random() < 0.3:
        ink = np.maximum(ink, _blots(int(random.integers(style.most_blots)), camera, random))
    picture = _paint(picture, one_of(style.inks), ink)

    outside = np.full(ink.shape, 255, np.uint8)
    corners = _fixed_point(camera, [(0, 0), (A4[0], 0), A4, (0, A4[1])])
    cv2.fillConvexPoly(outside, corners, 0, cv2.LINE_AA, _SUBPIXEL_BITS)
    if not outside.any():
        return picture
    colour = random.uniform(30, 220) * random.uniform((0.9, 0.7, 0.5), 1)
    desk = cv2.add(np.zeros_like(picture), (*colour, 0))
    pattern = one_of(style.desks)(random, camera).clip(0, 1) * random.uniform(0, 0.6)
    cover = outside.astype(np.float32) / 255
    return cv2.blendLinear(_paint(desk, (0, 0, 0), pattern), picture, cover, 1 - cover)


def in_room_light(picture: Picture, camera: Camera, random: Generator) -> Picture:
    """Dimmer, uneven, and often with the edge of a shadow across it."""
    light = random.uniform(0.7, 1) * (1 - 0.25 * _smooth_noise(random, camera, 90, 90).clip(0, 1))
    if random.random() < 0.5:
        edge = (_smooth_noise(random, camera, 70, 70) - 0.5) * random.uniform(3, 40)
        light *= 1 - random.uniform(0.1, 0.45) * edge.clip(0, 1)
    return _paint(picture, (0, 0, 0), 1 - light)


def through_a_lens(picture: Picture, blur: float, random: Generator) -> Picture:
    """Blurred by that many pixels, with a sensor's noise."""
    tile = random.standard_normal((97, 89, 1), np.float32) * random.uniform(0, 4)
    noise = np.tile(tile.astype(np.int8), (len(picture) // 97 + 1, picture.shape[1] // 89 + 1, 3))
    blurred = cv2.GaussianBlur(picture, (0, 0), blur)
    return cv2.add(blurred, noise[: len(picture), : picture.shape[1]], dtype=cv2.CV_8U)
