"""Trains a small detector from scratch on sheets of handwritten digits."""

import itertools
import tempfile
from pathlib import Path
from typing import Any

from rcnn_ops.data import digits
from rcnn_ops.engine.detection import detect
from rcnn_ops.engine.evaluation import evaluate
from rcnn_ops.engine.training import train

_SHARED = {
    "pretrained": False,
    "flip": False,
    "min_size": digits.WIDTH,
    "max_size": digits.HEIGHT,
    "scale_jitter": 0.1,
    "nms_threshold": 0.3,
    "learning_rate": 2e-3,
    "batch_size": 1,
}
_ONE_MAP = {"backbone": "test_resnet", "strides": [8], "head_width": 256, "rois_per_image": 256}
SETTINGS: dict[str, dict[str, Any]] = {
    "faster-rcnn": _SHARED | _ONE_MAP | {"channels": 48, "anchor_sizes": [[22, 32]]},
    "fast-rcnn": _SHARED | _ONE_MAP | {"background_iou": 0.0},
    "rcnn": _SHARED | {"backbone": "resnet10t", "crop_size": 32, "rois_per_image": 128},
}


def unused_folder(name: str) -> Path:
    candidates = (
        Path(name if number == 1 else f"{name}-{number}") for number in itertools.count(1)
    )
    return next(path for path in candidates if not path.exists())


def demo(
    out: Path, model: str = "faster-rcnn", minutes: float = 1.5, **options: Any
) -> tuple[dict[str, Any], Path]:
    """Returns the scores on sheets of digits that training never saw, and a picture of one."""
    with tempfile.TemporaryDirectory() as folder:
        sheets = Path(folder)
        digits.write_sheets(sheets)
        detector = train(sheets, out, model=model, minutes=minutes, **SETTINGS[model], **options)
        scores = evaluate(detector, sheets, plot=out / "precision-recall.png")
        detect(detector, (sheets / "test" / "test-0.png").rename(sheets / "digits.png"), out)
    return scores, out / "digits.png"
