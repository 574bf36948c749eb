"""Which images a run trains on, and which it is validated on."""

import dataclasses
import logging
from pathlib import Path
from typing import NamedTuple

from rcnn_ops.data import Dataset, read_dataset
from rcnn_ops.engine import classes, unseen
from rcnn_ops.engine.run_folder import RunFolder
from rcnn_ops.engine.text import report_dataset
from rcnn_ops.errors import InputError

logger = logging.getLogger(__name__)


class TrainingData(NamedTuple):
    training: Dataset
    digests: list[str]
    """Of the training images."""
    validation: Dataset | None


def _for_validating(dataset: Dataset, names: list[str], seen: set[str]) -> Dataset | None:
    """The unseen images, with the labels of `names`. They are sorted by digest, which shuffles
    them: time may allow only the first few, and datasets are often sorted by class."""
    by_digest = dict(zip(unseen.image_digests(dataset), dataset.images, strict=True))
    images = [by_digest[digest] for digest in sorted(by_digest.keys() - seen)]
    known = classes.with_known_classes(dataclasses.replace(dataset, images=images), names)
    return known if any(not image.ignored.all() for image in known.images) else None


def _val_split(path: str | Path, labels: str | None) -> Dataset | None:
    try:
        dataset = read_dataset(path, "val", labels)
    except InputError as error:
        logger.warning("Not validating on the val split: %s", error)
        return None
    report_dataset(dataset)
    return dataset


def choose_images(
    data: str | Path | Dataset,
    split: str | None,
    labels: str | None,
    validation: Dataset | bool,
    run: RunFolder,
    seen_before: frozenset[str],
) -> TrainingData:
    """`seen_before` are the digests of the images that the first weights were trained on."""
    if isinstance(data, Dataset):
        dataset, is_whole = data, True
    else:
        dataset = read_dataset(data, split, labels, ("train", "trainval"))
        is_whole = bool(split) and dataset.split is None
    report_dataset(dataset)
    dataset = run.with_its_classes(dataset)
    digests, names = unseen.image_digests(dataset), dataset.class_names

    held_out = validation if isinstance(validation, Dataset) else None
    if validation is True and "val" in dataset.splits and not isinstance(data, Dataset):
        held_out = None if is_whole else _val_split(data, labels)
    held_out = held_out and _for_validating(held_out, names, {*digests, *seen_before})

    has_nothing_to_score = not split and not dataset.has_splits
    needs_tenth = has_nothing_to_score or (validation is True and not held_out)
    if is_whole or not needs_tenth or run.began_on_all_of(dataset):
        return TrainingData(dataset, digests, held_out)

    aside = unseen.a_tenth(dataset, digests)
    tenth = unseen.only(dataset, [digest in aside for digest in digests])
    outcome = f"{len(tenth.images):,} images are" if aside else "too few images for any to be"
    logger.info("The data has no val split; %s set aside", outcome)
    if validation is True:
        held_out = _for_validating(tenth, names, set(seen_before))
    kept = unseen.only(dataset, [digest not in aside for digest in digests])
    return TrainingData(kept, [digest for digest in digests if digest not in aside], held_out)
