"""The `image_id` of each image in COCO-format results."""

import collections
from collections.abc import Sequence
from pathlib import Path

from rcnn_ops.data import Dataset

ImageId = int | str


def _distinct(ids: Sequence[ImageId], paths: Sequence[Path]) -> list[ImageId]:
    """Images that would share an id get their paths instead."""
    counts = collections.Counter(ids)
    return [own if counts[own] == 1 else str(path) for own, path in zip(ids, paths, strict=True)]


def _id_of(path: Path) -> ImageId:
    return int(path.stem) if path.stem.isascii() and path.stem.isdigit() else path.stem


def ids_of_files(paths: Sequence[Path]) -> list[ImageId]:
    """A file's number, if its stem is one, or else that stem."""
    return _distinct([_id_of(path) for path in paths], paths)


def ids_of_dataset(dataset: Dataset) -> list[ImageId]:
    """The labels' own, where they have any."""
    ids = [_id_of(one.path) if one.image_id is None else one.image_id for one in dataset.images]
    return _distinct(ids, [image.path for image in dataset.images])
