"""Trains a small detector from scratch on generated pages of handwritten digits."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_ops.engine.detection import detect
from rcnn_ops.engine.evaluation import evaluate
from rcnn_ops.engine.training import train
from rcnn_ops.pages import datasets, handwriting

DEFAULT_MINUTES = 2.3

_STRIDES = [4, 8, 16, 32, 64]
_SHARED = {
    "pretrained": False,
    "validation": False,  # its time is better spent on training, and the last model is the best
    "flip": False,
    "nms_threshold": 0.3,
    "batch_size": 1,
    "crop_jitter": 0,  # the pages vary enough
    "colour_jitter": 0,
}
_EASY = _SHARED | {
    "min_size": datasets.EASY_SIZE[0],
    "max_size": datasets.EASY_SIZE[1],
    "scale_jitter": 0.1,
    "learning_rate": 2e-3,
}
SETTINGS: dict[str, dict[str, Any]] = {
    "faster-rcnn": _SHARED
    | {
        "backbone": "rcnn_ops_ink",
        # On a photo of a whole sheet, digits of 4 mm get 18 px.
        "min_size": 1350,
        "max_size": 1900,
        "enlarge": False,
        "scale_jitter": 0,
        "image_pyramid": True,
        "strides": _STRIDES,
        "anchor_sizes": [[3 * stride, 4.5 * stride] for stride in _STRIDES],
        "anchor_ratios": [0.9, 1.4, 2.6],
        "canonical_scale": 64,
        "channels": 32,
        "head_width": 160,
        "train_proposals": [300, 250],
        "test_proposals": [6000, 6000],
        "rois_per_image": 256,
        "jittered_objects": 32,
        "positive_share": 0.4,
        "roi_context": 0.15,  # tells a digit from a part of a larger one, or of a ruled line
        "disjoint_objects": True,
        "max_detections": 1000,
        "learning_rate": 3e-3,
    },
    "fast-rcnn": _EASY
    | {
        "backbone": "test_resnet",
        "strides": [8],
        "head_width": 256,
        "rois_per_image": 256,
        "background_iou": 0.0,
    },
    "rcnn": _EASY | {"backbone": "resnet10t", "crop_size": 32, "rois_per_image": 128},
}


def write_pages(folder: Path, model: str, minutes: float) -> None:
    """A train split, of a size that suits the time, and a test split that shares no digit with it.

    Faster R-CNN's test pages are of styles that it has not seen. The others get easy sheets.
    """
    (digits, other_digits), random = handwriting.mnist(), np.random.default_rng(0)
    if model == "faster-rcnn":
        styles = datasets.SEEN, datasets.UNSEEN
        training = [datasets.piece(random) for _ in range(int(np.clip(420 * minutes, 10, 5000)))]
        test = [datasets.photo(random, 9), datasets.photo(random, 4), datasets.scan(random, 4)]
        test += [datasets.scan(random, 15), datasets.close_up(random, 8)]
    else:
        styles = datasets.PLAIN, datasets.PLAIN
        training = [datasets.easy_sheet(random) for _ in range(int(np.clip(50 * minutes, 10, 500)))]
        test = [datasets.easy_sheet(random) for _ in range(10)]
    datasets.write_dataset(folder / "train.json", training, styles[0], digits, random)
    datasets.write_dataset(folder / "test.json", test, styles[1], other_digits, random)


def demo(
    out: Path, model: str = "faster-rcnn", minutes: float = DEFAULT_MINUTES, **options: Any
) -> tuple[dict[str, Any], Path]:
    """Returns the scores on pages that training never saw, and one of those pages."""
    with tempfile.TemporaryDirectory() as folder:
        pages = Path(folder)
        write_pages(pages, model, minutes)
        detector = train(pages, out, model=model, minutes=minutes, **SETTINGS[model], **options)
        page = Path(shutil.copyfile(pages / "test" / "0.jpg", out / "page.jpg"))
        scores = evaluate(detector, pages, out=out)
    detect(detector, page, out / "found")
    return scores, page
