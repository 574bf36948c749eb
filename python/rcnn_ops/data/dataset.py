"""Labels that have been checked against their images. Pixels stay on disk."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rcnn_ops.data.images import check_image
from rcnn_ops.data.labels import Annotation, SkippedFile
from rcnn_ops.errors import InputError


@dataclass
class LabelledImage:
    path: Path
    width: int
    height: int
    upright: bool
    """Whether the labels are for the image after its EXIF rotation."""
    boxes: NDArray[np.float32]
    labels: NDArray[np.int64]
    """Counted from 1."""
    crowd: NDArray[np.bool_]
    difficult: NDArray[np.bool_]
    areas: NDArray[np.float32]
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
    images: list[LabelledImage]
    class_names: list[str]
    category_ids: list[int]
    """Each class's id in the COCO file; its YOLO number plus 1; or in VOC its label."""
    origin: str = ""
    split: str | None = None
    """The split that was read, or None if these are all the images."""
    splits: list[str] = field(default_factory=list)
    """The splits that the data has, whichever was read."""
    skipped_files: list[SkippedFile] = field(default_factory=list)
    """The bad files that were left out. `summary` counts them; the caller names them."""

    @property
    def has_splits(self) -> bool:
        return bool(self.splits)

    def summary(self) -> str:
        counts = {
            "images": len(self.images),
            "boxes": sum(len(image.boxes) for image in self.images),
            "classes": len(self.class_names),
            "images without objects": sum(not len(image.boxes) for image in self.images),
            "difficult or crowd boxes": sum(int(i.ignored.sum()) for i in self.images),
            "zero-size boxes skipped": sum(image.skipped for image in self.images),
            "bad files skipped": len(self.skipped_files),
        }
        return f"{self.origin}: " + ", ".join(f"{n:,} {what}" for what, n in counts.items() if n)


def label_image(
    path: Path, annotation: Annotation, labels_by_name: dict[str, int]
) -> LabelledImage:
    stored, upright = check_image(path)
    # Some tools ignore EXIF rotation, which shows in the size that they write down.
    width, height = size = annotation.size or upright
    if size not in (upright, stored):
        raise InputError(
            f"{annotation.source} is for an image of {width} x {height}, but {path} is "
            f"{upright[0]} x {upright[1]}: was it resized after labelling?"
        )
    corners = np.array([label.box for label in annotation.labels], float).reshape(-1, 2, 2)
    corners = (
        np.sort(corners * (size if annotation.relative else 1), 1).clip(0, size).astype(np.float32)
    )
    sides = corners[:, 1] - corners[:, 0]
    has_size = (sides > 0).all(1)
    kept = [label for label, keep in zip(annotation.labels, has_size, strict=True) if keep]
    areas = [label.area or area for label, area in zip(kept, sides[has_size].prod(1), strict=True)]
    return LabelledImage(
        *(path, width, height, size == upright),
        boxes=corners[has_size].reshape(-1, 4),
        labels=np.array([labels_by_name[label.name] for label in kept], np.int64),
        crowd=np.array([label.crowd for label in kept], bool),
        difficult=np.array([label.difficult for label in kept], bool),
        areas=np.array(areas, np.float32),
        skipped=len(has_size) - len(kept),
        image_id=annotation.image_id,
    )
