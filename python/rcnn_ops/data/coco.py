"""COCO JSON: one file for many images."""

import json
import re
from pathlib import Path
from typing import Any

from rcnn_ops.data.folder import Folder, first_bytes, split_in
from rcnn_ops.data.labels import (
    NOT_UTF8,
    Annotation,
    Label,
    class_name,
    declared_size,
    flag,
    number,
)
from rcnn_ops.errors import InputError

_START = 1 << 16
# COCO calls its files <task>_<split>.json, and these tasks are not detection.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "densepose_", "image_info")


def _is_coco(path: Path) -> bool:
    """Judged from the start of the file, so that a broken one is still recognised, and reported."""
    start = first_bytes(path, _START).lstrip()
    if not start:
        return bool(split_in(path.stem))
    # Label Studio's notes.json has categories alone, but a long file may just start with them.
    keys = b"images|annotations" + (b"|categories|licenses" * (path.stat().st_size > _START))
    has_key = re.search(rb"""["'](%s)["']\s*:\s*\[\s*[{\]]""" % keys, start)
    return bool(has_key) and not start.startswith(b"[")


def label_files(folder: Folder) -> list[Path]:
    files = [path for path in folder.with_suffix(".json") if _is_coco(path)]
    keypoints = [path for path in files if path.name.startswith("person_keypoints_")]
    return [path for path in files if not path.name.startswith(_OTHER_TASKS)] or keypoints


def _key(value: Any) -> str:
    """Tools write one id as 7, "7" or 7.0."""
    return str(value).strip().removesuffix(".0")


def _by_id(entries: list[dict[str, Any]], what: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if found.setdefault(_key(entry["id"]), entry) != entry:
            raise ValueError(f"two {what} have the id {entry['id']}")
    return found


def _label(entry: dict[str, Any], names: dict[str, str]) -> Label:
    if _key(entry.get("category_id")) not in names:
        raise ValueError(f"category_id {entry.get('category_id')} is not among the categories")
    if not isinstance(box := entry.get("bbox"), list) or len(box) != 4:
        raise ValueError(f"bbox is {box or 'missing'}, expected [x, y, width, height]")
    x, y, width, height = (number(value, "bbox") for value in box)
    # "ignore" is not read: pycocotools overwrites it with "iscrowd" before it scores.
    crowd = flag(entry.get("iscrowd"), "iscrowd")
    area = number(entry["area"], "area") if entry.get("area") else None
    return Label(names[_key(entry["category_id"])], (x, y, x + width, y + height), crowd, area=area)


def _class_names(document: dict[str, Any]) -> dict[str, str]:
    """By id, without a category that only groups others, as Roboflow's first one does."""
    categories = _by_id(document["categories"], "categories")
    used = {_key(entry.get("category_id")) for entry in document.get("annotations", [])}
    parents = {str(one.get("supercategory")) for one in categories.values()}
    return {
        key: class_name(one["name"])
        for key, one in categories.items()
        if key in used or str(one["name"]) not in parents or one["name"] == one.get("supercategory")
    }


def read_coco(path: Path) -> tuple[list[Annotation], list[tuple[str, int]]]:
    """Also gives each category's name and id."""
    try:
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict):
            raise ValueError("expected an object with images, annotations and categories")
        names = _class_names(document)
        classes = [(name, round(number(key, "a category's id"))) for key, name in names.items()]
        images = {
            key: Annotation(
                path,
                [str(one["file_name"]).strip()],
                size=declared_size(one.get("width"), one.get("height")),
                image_id=one["id"],
            )
            for key, one in _by_id(document["images"], "images").items()
        }
        for index, entry in enumerate(document.get("annotations", [])):
            if (key := _key(entry["image_id"])) not in images:
                images[key] = Annotation(path, [])
                images[key].reject(f"annotations[{index}]: image_id {key} is not among the images")
            try:
                images[key].labels.append(_label(entry, names))
            except ValueError as error:
                images[key].reject(f"annotations[{index}], of image {key}: {error}")
    except KeyError as error:
        raise InputError(f"{path}: the key {error} is missing") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: {NOT_UTF8}") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not valid COCO JSON: {error}") from error
    return list(images.values()), classes
