"""The memory that scoring takes, for made-up detections of many classes."""

import argparse
import resource
from pathlib import Path

import numpy as np
import torch

from rcnn_ops.data import Dataset, LabelledImage
from rcnn_ops.engine.evaluation import score
from rcnn_ops.engine.metrics import Found

CLASSES, OBJECTS, DETECTIONS = 1203, 10, 100


def made_up(random: np.random.Generator) -> tuple[LabelledImage, Found]:
    """Each object is found once with its own class, and nine times with another."""
    corners, sides = random.uniform(0, 500, (OBJECTS, 2)), random.uniform(10, 150, (OBJECTS, 2))
    boxes = np.hstack([corners, corners + sides]).astype(np.float32)
    labels, unmarked = random.integers(1, CLASSES + 1, DETECTIONS), np.zeros(OBJECTS, bool)
    areas = sides.prod(1).astype(np.float32)
    image = LabelledImage(
        Path(), 700, 700, True, boxes, labels[:OBJECTS], unmarked, unmarked, areas
    )
    found = np.tile(boxes, (DETECTIONS // OBJECTS, 1)) + random.uniform(-4, 4, (DETECTIONS, 4))
    return image, {
        "boxes": torch.tensor(found).float(),
        "labels": torch.tensor(labels),
        "scores": torch.tensor(random.random(DETECTIONS)).float(),
    }


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scoring", description=__doc__)
    parser.add_argument("images", type=int)
    random = np.random.default_rng(0)
    images, found = zip(*(made_up(random) for _ in range(parser.parse_args().images)), strict=True)
    ids = list(range(1, CLASSES + 1))
    before = peak_megabytes()
    score(Dataset(list(images), [*map(str, ids)], ids), list(found))
    print(f"Scoring raised the peak of resident memory by {peak_megabytes() - before:,.0f} MB")


if __name__ == "__main__":
    main()
