"""Labels that have been checked against their images. Pixels stay on disk."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from rcnn_ops.data.images import check_image
from rcnn_ops.data.labels import Annotation, SkippedFile, class_key
from rcnn_ops.errors import InputError

_MOST_LISTED = 100  # bad files in a refusal; checking stops there, so that it comes quickly


@dataclass
class LabelledImage:
    """An image file and its N boxes. It holds no pixels: `read_image` gives those.

    Example:
        >>> from rcnn_ops.data import read_dataset
        >>> image = read_dataset("DATA").images[0]
        >>> image.path.name, image.boxes[0].tolist(), image.labels.tolist()
        ('1.png', [2.0, 4.0, 18.0, 22.0], [1, 2])
    """

    path: Path
    """The image's file."""
    width: int
    """In pixels, after the rotation if `upright`."""
    height: int
    """Likewise."""
    upright: bool
    """Whether the labels are for the image after its EXIF rotation."""
    boxes: NDArray[np.float32]
    """`[N, 4]` corners in pixels, clipped to the image."""
    labels: NDArray[np.int64]
    """`[N]`, counted from 1."""
    crowd: NDArray[np.bool_]
    """`[N]`: COCO's `iscrowd`."""
    difficult: NDArray[np.bool_]
    """`[N]`: VOC's `difficult`."""
    areas: NDArray[np.float32]
    """`[N]`: COCO's `area`, or else that of the box."""
    skipped: int = 0
    """How many boxes had no size inside the image."""
    image_id: int | str | None = None
    """The image's id in its COCO file; None in the other formats. Two files may use one id."""

    @property
    def ignored(self) -> NDArray[np.bool_]:
        """The boxes that count neither as objects nor as background."""
        return self.crowd | self.difficult


@dataclass
class Dataset:
    """Labelled images and their classes, as `read_dataset` gives them.

    Example:
        >>> from rcnn_ops.data import read_dataset
        >>> print(read_dataset("DATA").summary())
        COCO labels, all images: 20 images, 40 boxes, 2 classes
    """

    images: list[LabelledImage]
    """Sorted by path."""
    class_names: list[str]
    """Label `i + 1` is `class_names[i]`."""
    category_ids: list[int]
    """Each class's id in the COCO file; its YOLO number plus 1; or in VOC its label."""
    origin: str = ""
    """The format and the split, in words."""
    split: str | None = None
    """The split that was read, or None if these are all the images."""
    splits: list[str] = field(default_factory=list)
    """The splits that the data has, whichever was read."""
    skipped_files: list[SkippedFile] = field(default_factory=list)
    """The bad files that were left out. `summary` counts them; the caller names them."""
    notes: list[str] = field(default_factory=list)
    """What else was left out or merged. `summary` prints them."""
    merged_ids: list[int] = field(default_factory=list)
    """Those of categories that are read as another one, which has the same name."""

    @property
    def has_splits(self) -> bool:
        return bool(self.splits)

    def summary(self) -> str:
        """What was read and what was left out, for the user."""
        counts = {
            "images": len(self.images),
            "boxes": sum(len(image.boxes) for image in self.images),
            "classes": len(self.class_names),
            "images without objects": sum(not len(image.boxes) for image in self.images),
            "difficult or crowd boxes": sum(int(i.ignored.sum()) for i in self.images),
            "zero-size boxes skipped": sum(image.skipped for image in self.images),
            "bad files skipped": len(self.skipped_files),
        }
        counted = ", ".join(f"{n:,} {what}" for what, n in counts.items() if n)
        return "\n".join([f"{self.origin}: {counted}", *self.notes])


def number_classes(
    dataset: Dataset, classes: list[tuple[str, int]], by_name: bool
) -> dict[str, int]:
    """Fills in the dataset's classes from names and ids, and returns the label of each spelling.

    Names that differ only in case or spacing are one class, which keeps the first name and id.
    """
    first: dict[str, tuple[str, int]] = {}
    merged = {}
    for name, category_id in classes:
        merged[name] = first.setdefault(class_key(name), (name, category_id))
        if category_id != merged[name][1]:
            dataset.merged_ids.append(category_id)
    ordered = sorted(first.values(), key=lambda pair: pair[0] if by_name else pair[1])
    label_of = {pair: label for label, pair in enumerate(ordered, 1)}
    dataset.class_names = [name for name, _ in ordered]
    dataset.category_ids = [label_of[pair] if by_name else pair[1] for pair in ordered]
    dataset.notes += [
        f"The class {name!r} is read as {kept!r}"
        for name, (kept, _) in merged.items()
        if name != kept
    ]
    return {name: label_of[pair] for name, pair in merged.items()}


def check_all(dataset: Dataset, annotations: list[Annotation], labels: dict[str, int]) -> None:
    """Fills in the dataset's images and skipped files."""
    skipped = dict.fromkeys(one.problem for one in annotations if one.problem)
    good = [one for one in annotations if not one.problem]
    total = len(good) + len(skipped)
    for annotation in tqdm(good, "Checking images", leave=False, disable=None):
        if len(skipped) > max(total / 10, _MOST_LISTED):
            break
        try:
            dataset.images.append(_label_image(annotation, labels, dataset.notes))
        except InputError as error:
            skipped[SkippedFile.of(annotation.path, error)] = None
    dataset.skipped_files = list(skipped)
    if len(skipped) > total / 10:
        lines = [str(file) for file in dataset.skipped_files[:_MOST_LISTED]]
        raise InputError(
            f"over a tenth of {total:,} images are bad ({dataset.origin}):\n"
            + "\n".join(lines + ["and more"] * (len(skipped) > _MOST_LISTED))
        )


def _labelled_size(annotation: Annotation, sizes: list[tuple[int, int]]) -> tuple[int, int]:
    """The first of the image's sizes that the labels are for. Some tools are a pixel off."""
    width, height = annotation.size or sizes[0]
    errors = [max(abs(width - size[0]), abs(height - size[1])) for size in sizes]
    if min(errors) > 1:
        raise InputError(
            f"{annotation.source} is for an image of {width} x {height}, but this is "
            f"{sizes[0][0]} x {sizes[0][1]}: was it resized after labelling?"
        )
    return sizes[errors.index(min(errors))]


def _label_image(
    annotation: Annotation, labels_by_name: dict[str, int], notes: list[str]
) -> LabelledImage:
    path = annotation.path
    stored, upright, pages = check_image(path)
    if pages > 1:
        notes.append(f"{path}: only the first of its {pages} pages is read")
    # Some tools ignore EXIF rotation, which shows in the size that they write down.
    width, height = size = _labelled_size(annotation, [upright, stored])
    corners = np.array([label.box for label in annotation.labels], float).reshape(-1, 2, 2)
    if annotation.relative:
        corners *= size
    elif (corners < 2).all() and (corners % 1).any():  # 2, as x + width may pass 1
        raise InputError(f"its boxes in {annotation.source} are from 0 to 1, expected pixels")
    corners = np.sort(corners, 1).clip(0, size).astype(np.float32)
    sides = corners[:, 1] - corners[:, 0]
    has_size = (sides > 0).all(1)
    kept = [label for label, keep in zip(annotation.labels, has_size, strict=True) if keep]
    areas = [label.area or area for label, area in zip(kept, sides[has_size].prod(1), strict=True)]
    return LabelledImage(
        path=path,
        width=width,
        height=height,
        upright=size == upright,
        boxes=corners[has_size].reshape(-1, 4),
        labels=np.array([labels_by_name[label.name] for label in kept], np.int64),
        crowd=np.array([label.crowd for label in kept], bool),
        difficult=np.array([label.difficult for label in kept], bool),
        areas=np.array(areas, np.float32),
        skipped=len(has_size) - len(kept),
        image_id=annotation.image_id,
    )
