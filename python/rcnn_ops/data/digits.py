"""A4 sheets of handwritten digits, as a dataset that needs no download.

The digits are scikit-learn's copy of E. Alpaydin and C. Kaynak's "Optical Recognition of
Handwritten Digits", from the UCI Machine Learning Repository.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_digits

WIDTH, HEIGHT = 420, 594  # A4 at 2 px per mm
_ROWS, _COLUMNS = 10, 7


def _ink(digit: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
    """Coverage from 0 to 1, enlarged, slightly turned, and cropped to the stroke."""
    height = int(random.integers(26, 40))
    image = Image.fromarray(np.pad(digit / 16, 1).astype(np.float32))
    image = image.resize(
        (round(height * random.uniform(1, 1.3)), round(height * 1.25)), Image.Resampling.BICUBIC
    )
    image = image.rotate(random.uniform(-8, 8), Image.Resampling.BILINEAR)
    ink = (np.asarray(image) * 1.6 - 0.3).clip(0, 1)
    rows, columns = np.nonzero(ink > 0.1)
    return ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def _sheet(
    digits: Any, pool: NDArray[Any], random: np.random.Generator
) -> tuple[Image.Image, list[Any]]:
    pixels = np.full((HEIGHT, WIDTH, 3), random.uniform(235, 255, 3))
    objects = []
    cell = np.array([HEIGHT // _ROWS, WIDTH // _COLUMNS])
    for place in np.argwhere(random.random((_ROWS, _COLUMNS)) < 0.6):
        index = random.choice(pool)
        ink = _ink(digits.images[index], random)
        top, left = (place * cell + random.integers(2, cell - ink.shape - 1)).tolist()
        patch = pixels[top : top + ink.shape[0], left : left + ink.shape[1]]
        patch += ink[..., None] * (random.uniform(0, (50, 50, 130)) - patch)
        objects.append(
            {"category_id": int(digits.target[index]) + 1, "bbox": [left, top, *ink.shape[::-1]]}
        )
    return Image.fromarray(pixels.astype(np.uint8)), objects


def write_sheets(folder: Path, train: int = 200, test: int = 20) -> None:
    """Writes a COCO dataset with a train and a test split, which share no digit."""
    digits, random = load_digits(), np.random.default_rng(0)
    order = random.permutation(len(digits.images))
    for split, count, pool in (("train", train, order[360:]), ("test", test, order[:360])):
        (folder / split).mkdir(parents=True, exist_ok=True)
        images, annotations = [], []
        for index in range(count):
            sheet, objects = _sheet(digits, pool, random)
            sheet.save(folder / split / f"{split}-{index}.png", compress_level=1)
            images.append({"id": index, "file_name": f"{split}-{index}.png"})
            annotations += [one | {"image_id": index} for one in objects]
        categories = [{"id": digit + 1, "name": str(digit)} for digit in range(10)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (folder / f"{split}.json").write_text(json.dumps(document))
