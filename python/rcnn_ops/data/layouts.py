"""Where each tool keeps the images that a file of labels, or a list, is about.

A resolver gives folders, the likeliest first. They need not exist.
"""

from pathlib import Path

from rcnn_ops.data.folder import Folder, words
from rcnn_ops.data.labels import plain

_IMAGE_FOLDERS = ("images", "JPEGImages")  # ultralytics' and the VOC devkit's
_LABEL_FOLDERS = ("labels", "Annotations")


def images_root(home: Path) -> Path | None:
    """The last folder on the way that is called `images` or `JPEGImages`."""
    names = [*map(plain, _IMAGE_FOLDERS)]
    return next((up for up in (home, *home.parents) if plain(up.name) in names), None)


def holds_masks(home: Path) -> bool:
    """Segmentation sets keep a mask under each photo's name."""
    return any(word.startswith(("mask", "segmentation")) for word in words(str(home)))


def usual_label_folders(home: Path) -> list[str]:
    """Where ultralytics and the devkit keep the labels of a folder's images, as `plain` text."""
    if not (root := images_root(home)):
        return []
    return [plain(str(root.with_name(name) / home.relative_to(root))) for name in _LABEL_FOLDERS]


def of_label_folder(folder: Folder, labels: Path) -> list[Path]:
    """Labels are beside their images, as LabelImg and Darknet save them, or in a tree that mirrors
    the images': `labels/train` for `images/train`, and `Annotations` for `JPEGImages`."""
    if labels in folder.homes:
        return [labels]
    return [
        up.with_name(name) / labels.relative_to(up)
        for up in folder.way_up(labels)[:-1]
        for name in _IMAGE_FOLDERS
    ]


def of_list(folder: Folder, file: Path) -> list[Path]:
    """For a COCO file or a list of images, which may itself be in `annotations` or `ImageSets`.

    Roboflow and ultralytics write paths from the file's folder. COCO has `train2017` for
    `instances_train2017.json`, CVAT `images/train`, FiftyOne `data` and the devkit `JPEGImages`.
    """
    subsets = file.stem, file.stem.partition("_")[2] or file.stem
    inner = ["", *subsets, *(f"images/{name}" for name in subsets), *_IMAGE_FOLDERS, "data"]
    return [up / name for up in folder.way_up(file.parent) for name in inner]
