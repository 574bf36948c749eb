"""Scores a model as it trains, in a bounded share of the time, and keeps its best weights."""

import dataclasses
import math
import time
import zlib

from torch import Tensor

from rcnn_ops.data import Dataset
from rcnn_ops.engine import evaluation, metrics, unseen
from rcnn_ops.models import Detector

_SHARE_OF_TIME = 0.09  # a tenth, less what one pass may overrun
SHARE_OF_ONE_PASS = 0.022  # so that four fit: more images in a pass would mean fewer passes
_LONGEST_PASS = 120  # seconds, for which a signal and the other processes have to wait
_MOST_PASSES = 10


@dataclasses.dataclass
class History:
    """What resuming needs, all of it numbers."""

    data: float
    """Tells validation sets apart, since their scores cannot be compared."""
    images: float = 0
    """How many each pass takes: those that the first had time for."""
    seconds: float = 0
    last_seconds: float = 0
    last_progress: float = 0
    best_ap: float = -1
    best_ap50: float = -1


class Validator:
    """`dataset` has the model's labels, and its images are in no telling order."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.history = History(zlib.crc32(unseen.fingerprint(dataset).encode()))
        self.best_weights: dict[str, Tensor] = {}

    def restore(self, history: dict[str, float], best_weights: dict[str, Tensor]) -> None:
        if history.get("data") == self.history.data:
            self.history, self.best_weights = History(**history), best_weights

    def is_due(self, progress: float, seconds_spent: float) -> bool:
        past, allowed = self.history, _SHARE_OF_TIME * seconds_spent
        if progress == 1:
            return True
        if int(progress * _MOST_PASSES) == int(past.last_progress * _MOST_PASSES):
            return False
        allowed_before_last = allowed / progress - past.last_seconds
        return past.seconds + past.last_seconds <= min(allowed, allowed_before_last)

    def score(self, model: Detector, time_limit: float = math.inf) -> dict[str, float]:
        """`time_limit` counts for the first pass alone: later ones take the same images."""
        past, started = self.history, time.monotonic()
        detections, has_objects = [], False
        for image in self.dataset.images[: int(past.images) or None]:
            detections.append(evaluation.detections_in(model, image))
            has_objects |= not image.ignored.all()
            is_late = time.monotonic() - started > min(time_limit, _LONGEST_PASS)
            if is_late and has_objects and not past.images:
                break
        scores, _ = metrics.coco_ap(self.dataset.images[: len(detections)], detections)
        past.images, past.last_seconds = len(detections), time.monotonic() - started
        past.seconds += past.last_seconds
        return {"AP": scores["AP"], "AP50": scores["AP50"]}

    def validate(self, model: Detector, progress: float, seconds_spent: float) -> dict[str, float]:
        scores = self.score(model, SHARE_OF_ONE_PASS * seconds_spent / progress)
        past = self.history
        past.last_progress = progress
        if scores["AP"] >= past.best_ap:
            past.best_ap, past.best_ap50 = scores["AP"], scores["AP50"]
            self.best_weights = {k: x.to("cpu", copy=True) for k, x in model.state_dict().items()}
        return scores

    def outcome(self) -> dict[str, float]:
        past = self.history
        return {"AP": past.best_ap, "AP50": past.best_ap50, "images": int(past.images)}
