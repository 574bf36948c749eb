"""Keeps the images that a model is scored on apart from those that it was trained on."""

import collections
import dataclasses
import hashlib
import itertools
import logging
import math
import os
from collections.abc import Sequence

from tqdm import tqdm

from rcnn_ops.data import Dataset
from rcnn_ops.engine.classes import with_classes
from rcnn_ops.models import Detector

logger = logging.getLogger(__name__)

_FEWEST_TO_DIVIDE = 20


def image_digests(dataset: Dataset) -> list[str]:
    """Of the files' content, so that an image is known again under any name and in any folder."""
    images = tqdm(dataset.images, "Identifying images", leave=False, disable=None, delay=1)
    return [hashlib.sha256(image.path.read_bytes()).hexdigest()[:16] for image in images]


def fingerprint(dataset: Dataset) -> str:
    """Tells datasets apart by their labels, wherever they have been moved. Runs store it."""
    digest = hashlib.sha256(repr(dataset.class_names).encode())
    for image in dataset.images:
        digest.update(os.fsencode(image.path.name) + image.boxes.tobytes() + image.labels.tobytes())
    return f"{len(dataset.images)} images ({digest.hexdigest()[:12]})"


def dataset_digest(stored_fingerprint: str) -> str:
    """Stands in `Detector.trained_on` for every image of the dataset."""
    return stored_fingerprint.replace(" ", "-")


def which_were_seen(model: Detector, dataset: Dataset) -> list[bool]:
    if not model.trained_on:
        return [False] * len(dataset.images)
    as_trained = with_classes(dataset, model.config.class_names)
    if as_trained and dataset_digest(fingerprint(as_trained)) in model.trained_on:
        return [True] * len(dataset.images)
    if dataset.split is None and any("images" in digest for digest in model.trained_on):
        logger.warning("The run did not name its training images, so these may include some")
    return [digest in model.trained_on for digest in image_digests(dataset)]


def a_tenth(dataset: Dataset, digests: list[str]) -> set[str]:
    """The digests of the images to set aside, which depend on the data alone.

    Copies of an image go together, images with objects get their share, and no class loses its last
    image.
    """
    if len(dataset.images) < _FEWEST_TO_DIVIDE:
        return set()
    classes: dict[str, set[int]] = {digest: set() for digest in sorted(digests)}
    for digest, image in zip(digests, dataset.images, strict=True):
        classes[digest].update(image.labels[~image.ignored].tolist())
    images_left = collections.Counter(label for own in classes.values() for label in own)
    wanted = len(classes) // 10
    with_objects = min(math.ceil(sum(map(bool, classes.values())) / 10), wanted)

    aside: set[str] = set()
    for digest, own in classes.items():
        if own and len(aside) < with_objects and all(images_left[label] > 1 for label in own):
            aside.add(digest)
            images_left.subtract(own)
    without_objects = [digest for digest, own in classes.items() if not own]
    return aside.union(without_objects[: wanted - len(aside)])


def only(dataset: Dataset, chosen: Sequence[bool]) -> Dataset:
    return dataclasses.replace(dataset, images=list(itertools.compress(dataset.images, chosen)))
