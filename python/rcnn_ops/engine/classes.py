"""Matches a model's classes with a dataset's, by name."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rcnn_ops.data import Dataset
from rcnn_ops.data.labels import class_key


def translation(names: Sequence[str], others: Sequence[str]) -> NDArray[np.int64]:
    """From each label of `names` to that of `others`, or to 0.

    A name with no equal takes one that differs in case or spacing: a reader makes one class of
    such names, and two splits may keep different spellings of it.
    """
    exact = {name: label for label, name in enumerate(others, 1)}
    loose = {class_key(name): label for name, label in exact.items()}
    return np.array([0, *(exact.get(x) or loose.get(class_key(x), 0) for x in names)], np.int64)


def with_known_classes(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """The dataset with a model's labels, and without the objects of other classes."""
    labels, images = translation(dataset.class_names, names), []
    for image in dataset.images:
        own = labels[image.labels]
        rows: dict[str, Any] = {
            key: x[own > 0] for key, x in vars(image).items() if isinstance(x, np.ndarray)
        }
        rows["labels"] = own[own > 0]
        images.append(dataclasses.replace(image, **rows))
    return dataclasses.replace(dataset, images=images, class_names=list(names))


def with_classes(dataset: Dataset, names: Sequence[str]) -> Dataset | None:
    """The dataset with a model's labels, or None if it has objects of another class."""
    known = with_known_classes(dataset, names)
    pairs = zip(known.images, dataset.images, strict=True)
    return known if all(len(new.labels) == len(old.labels) for new, old in pairs) else None
