"""Scores the demo's model on generated scans, photos and close-ups of styles that it never saw."""

import argparse
import dataclasses
import gzip
import tempfile
from pathlib import Path

import numpy as np
import torch

from rcnn_ops import engine
from rcnn_ops.data import LabelledImage, read_dataset
from rcnn_ops.engine import metrics
from rcnn_ops.models import Detector
from rcnn_ops.pages import datasets, handwriting

_CASES = {
    "300 dpi scans": (datasets.scan, 4),
    "Photos of a whole sheet": (datasets.photo, 4),
    "Close-ups": (datasets.close_up, 16),
}
_MILLIMETRES = 4, 6, 10, 15


def _mnist_test_set(folder: Path) -> handwriting.Handwriting:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes())[header:], np.uint8)

    images = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    return handwriting.Handwriting(images, read("t10k-labels-idx1-ubyte.gz", 8))


def _counts(model: Detector, image: LabelledImage, may_cut: bool) -> tuple[int, int]:
    """The right detections, and all detections and digits. What a close-up cuts is left out."""

    def is_cut(boxes: np.ndarray) -> np.ndarray:
        from_the_frame = np.abs(boxes - [0, 0, image.width, image.height])
        return (from_the_frame < 0.005 * image.height).any(1) & may_cut

    image = dataclasses.replace(image, crowd=image.crowd | is_cut(image.boxes))
    found = engine.predict(model, image.path)
    matches = metrics.match(image, found)
    is_wrong = (matches == metrics.WRONG) & ~is_cut(found["boxes"].numpy())
    right = int((matches >= 0).sum())
    return right, right + int(is_wrong.sum()) + int((~image.ignored).sum())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.digit_pages", description=__doc__)
    parser.add_argument("run")
    parser.add_argument("mnist", type=Path, help="a folder with MNIST's two t10k files")
    options = parser.parse_args()
    model, digits = engine.load(options.run), _mnist_test_set(options.mnist)
    random = np.random.default_rng(2)
    print("| F1 | " + " | ".join(f"{size} mm" for size in _MILLIMETRES) + " |")
    print("|---|" + "--:|" * len(_MILLIMETRES))
    for title, (kind, pages) in _CASES.items():
        cells = []
        for size in _MILLIMETRES:
            with tempfile.TemporaryDirectory() as folder:
                shots, labels = (
                    [kind(random, size) for _ in range(pages)],
                    Path(folder, "test.json"),
                )
                datasets.write_dataset(labels, shots, datasets.UNSEEN, digits, random)
                images = read_dataset(labels).images
                counts = [_counts(model, image, kind is datasets.close_up) for image in images]
            right, everything = torch.tensor(counts).sum(0).tolist()
            cells.append(f"{2 * right / everything:.3f}")
        print(f"| {title} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
