"""Matches a model's classes with a dataset's, by name."""

import dataclasses
from collections.abc import Sequence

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


def with_classes(dataset: Dataset, names: Sequence[str]) -> Dataset | None:
    """The dataset with a model's labels, or None if it has objects of another class."""
    labels = translation(dataset.class_names, names)
    images = [dataclasses.replace(one, labels=labels[one.labels]) for one in dataset.images]
    if not all(image.labels.all() for image in images):
        return None
    return dataclasses.replace(dataset, images=images, class_names=list(names))
