"""COCO JSON: one file for many images."""

import json
from pathlib import Path
from typing import Any

from rcnn_ops.data.labels import Annotation, Label, class_name, declared_size, flag, number
from rcnn_ops.errors import InputError


def is_coco(path: Path) -> bool:
    """Judged from the start of the file, so that a broken one is still recognised, and reported."""
    with path.open("rb") as file:
        start = file.read(1 << 16).replace(b"\0", b"")
    keys = (b'"images"', b'"annotations"', b'"categories"', b'"licenses"')
    return any(key in start for key in keys) and not path.name.startswith(
        ("captions_", "person_keypoints_")
    )


def _by_id(entries: list[dict[str, Any]], what: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if found.setdefault(str(entry["id"]), entry) != entry:
            raise ValueError(f"two {what} have the id {entry['id']}")
    return found


def _label(entry: dict[str, Any], names: dict[str, str]) -> Label:
    if str(entry["category_id"]) not in names:
        raise ValueError(f"category_id {entry['category_id']} is not among the categories")
    if len(entry["bbox"]) != 4:
        raise ValueError(f"bbox is {entry['bbox']}, expected [x, y, width, height]")
    x, y, width, height = (number(value, "bbox") for value in entry["bbox"])
    # "ignore" is not read: pycocotools overwrites it with "iscrowd" before it scores.
    crowd = flag(entry.get("iscrowd"), "iscrowd")
    area = number(entry["area"], "area") if entry.get("area") else None
    return Label(names[str(entry["category_id"])], (x, y, x + width, y + height), crowd, area=area)


def read_coco(path: Path) -> tuple[list[Annotation], dict[str, int]]:
    """Also gives the category ids by name."""
    place = ""
    try:
        document = json.loads(path.read_bytes())
        names = {
            key: class_name(one["name"])
            for key, one in _by_id(document["categories"], "categories").items()
        }
        ids = {name: round(number(key, "a category's id")) for key, name in names.items()}
        images = {
            key: Annotation(
                path,
                [str(one["file_name"])],
                size=declared_size(one.get("width"), one.get("height")),
                image_id=one["id"],
            )
            for key, one in _by_id(document["images"], "images").items()
        }
        for index, entry in enumerate(document["annotations"]):
            place = f"annotations[{index}]: "
            if str(entry["image_id"]) not in images:
                raise ValueError(f"image_id {entry['image_id']} is not among the images")
            images[str(entry["image_id"])].labels.append(_label(entry, names))
    except KeyError as error:
        raise InputError(f"{path}: {place}the key {error} is missing") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: {place}not valid COCO JSON: {error}") from error
    return list(images.values()), ids
