"""The kinds of picture that the demos train and are scored on, written as COCO datasets."""

import json
import math
from pathlib import Path
from typing import NamedTuple

from numpy.random import Generator
from PIL import Image

from rcnn_ops.pages import paper
from rcnn_ops.pages.camera import A4, Camera
from rcnn_ops.pages.handwriting import Handwriting
from rcnn_ops.pages.writing import Digit, Hand, write_numbers

SEEN = paper.Style(
    rulings=(paper.unruled, paper.unruled, paper.lined, paper.lined, paper.squared),
    desks=(paper.grain,),
    papers=((255, 255, 255), (250, 247, 235), (205, 205, 205)),
    inks=((15, 15, 20), (25, 45, 150), (190, 35, 40), (105, 105, 110)),
    most_blots=16,
)
UNSEEN = paper.Style(
    rulings=(paper.dotted, paper.tabled),
    desks=(paper.cloth,),
    papers=((252, 240, 170), (215, 228, 245), (240, 222, 222)),
    inks=((20, 110, 60), (95, 40, 140), (90, 55, 25)),
)
PLAIN = SEEN._replace(
    rulings=(paper.unruled,), papers=SEEN.papers[:2], inks=SEEN.inks[:2], most_blots=0
)

EASY_SIZE = 420, 594
_PIECE = 252  # px
_SHARE_WITH_A_RIM = 0.25  # of desk, whose grain would otherwise be read as 1s
_SPECK = 7  # px: a digit that is no larger cannot be read, and is background
_SLIVER, _WHOLE = 0.45, 0.8  # a digit of which a share between these shows may be found or not


class Shot(NamedTuple):
    camera: Camera
    digit_mm: float
    blur: float
    """In pixels."""
    is_photo: bool = True
    hand: Hand = Hand()


def _spread_evenly(random: Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def piece(random: Generator) -> Shot:
    """A small part of a page. Most have small digits, which teach the most for their pixels."""
    heights = (11, 30), (30, 150), (2, 5)  # px; the last are views from afar, and have no labels
    pixels = _spread_evenly(random, *heights[random.choice(3, p=(0.6, 0.36, 0.04))])
    # A pen looks thin on a large digit. Those are the hardest, so they go past the usual sizes.
    digit_mm, centre = random.uniform(3.5, 30), random.uniform(0, A4)
    if random.random() < _SHARE_WITH_A_RIM:
        rim = random.uniform(0.7, 2) * min(pixels, 60)
        centre[random.integers(2)] = (_PIECE / 2 - rim) * digit_mm / pixels
        centre = A4 - centre if random.random() < 0.5 else centre
    camera = Camera(
        _PIECE, _PIECE, pixels / digit_mm, (centre[0], centre[1]), random.normal(0, 0.05)
    )
    return Shot(
        camera,
        digit_mm,
        max(pixels, 11) * _spread_evenly(random, 0.015, 0.05),
        random.random() < 0.7,
    )


def scan(random: Generator, digit_mm: float) -> Shot:
    """A4 at 300 dpi."""
    return Shot(Camera(2480, 3508, 300 / 25.4, angle=random.normal(0, 0.01)), digit_mm, 0.7, False)


def photo(random: Generator, digit_mm: float) -> Shot:
    """A whole sheet on a desk, in 8 megapixels."""
    pixels_per_mm = 3264 * random.uniform(0.78, 0.92) / A4[1]
    camera = Camera(2448, 3264, pixels_per_mm, angle=random.uniform(-0.08, 0.08))
    return Shot(camera, digit_mm, random.uniform(0.8, 2))


def close_up(random: Generator, digit_mm: float) -> Shot:
    """A digit is an eighth of the picture's height."""
    width, height = (1600, 1200) if random.random() < 0.5 else (1200, 1600)
    camera = Camera(width, height, height / 8 / digit_mm, angle=random.uniform(-0.1, 0.1))
    return Shot(camera, digit_mm, random.uniform(1, 3))


def easy_sheet(random: Generator) -> Shot:
    """Large digits that stand apart, so that selective search finds each."""
    hand = Hand(tightest_gap=0.4, longest_number=1, share_of_thin_pens=0)
    return Shot(Camera(*EASY_SIZE, 2), random.uniform(14, 18), 0.4, False, hand)


def draw(
    shot: Shot, style: paper.Style, handwriting: Handwriting, random: Generator
) -> tuple[Image.Image, list[Digit]]:
    ink, digits = write_numbers(handwriting, shot.camera, shot.digit_mm, random, shot.hand)
    picture = paper.written_sheet(style, shot.camera, ink, random)
    if shot.is_photo:
        picture = paper.in_room_light(picture, shot.camera, random)
    return Image.fromarray(paper.through_a_lens(picture, shot.blur, random)), digits


def _annotations(digits: list[Digit], camera: Camera) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for value, box in digits:
        x, y, width, height = box
        across = min(x + width, camera.width) - max(x, 0)
        down = min(y + height, camera.height) - max(y, 0)
        if (shown := across * down / (width * height)) > _SLIVER and max(width, height) > _SPECK:
            rows.append({"category_id": value + 1, "bbox": box, "iscrowd": int(shown < _WHOLE)})
    return rows


def write_dataset(
    labels: Path, shots: list[Shot], style: paper.Style, handwriting: Handwriting, random: Generator
) -> Path:
    """Writes the COCO file `labels`, and JPEG pictures into a folder that is called after it."""
    (folder := labels.with_suffix("")).mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for index, shot in enumerate(shots):
        picture, digits = draw(shot, style, handwriting, random)
        picture.save(folder / f"{index}.jpg", quality=int(random.integers(60, 96)))
        images.append({"id": index, "file_name": f"{folder.name}/{index}.jpg"})
        annotations += [row | {"image_id": index} for row in _annotations(digits, shot.camera)]
    categories = [{"id": value + 1, "name": str(value)} for value in range(10)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    labels.write_text(json.dumps(document))
    return labels
