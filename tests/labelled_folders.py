"""Writes one tiny set of labels in each format."""

import json
import re

import numpy as np
from PIL import Image

SIZE = (80, 50)
NAMES = ["cat", "dög"]
OBJECTS = {
    "one": [("cat", 10, 5, 30.5, 25), ("dög", 40, 10, 80, 50)],
    "två": [("dög", 0, 0, 20, 10)],
    "empty": [],
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_images(folder, suffix=".jpg"):
    folder.mkdir(parents=True, exist_ok=True)
    for stem in OBJECTS:
        noise = np.random.default_rng(0).integers(0, 255, (*SIZE[::-1], 3), np.uint8)
        Image.fromarray(noise).save(folder / (stem + suffix))


def voc_text(objects, size=SIZE, extra=""):
    tags = "xmin", "ymin", "xmax", "ymax"
    body = "".join(
        f"<object><name>{name}</name>{extra}<bndbox>"
        + "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
        + "</bndbox></object>\n"
        for name, *box in objects
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>stale.png</filename>{sides}\n{body}</annotation>"


def write_voc(folder, skip=()):
    for stem, objects in OBJECTS.items():
        if stem not in skip:
            write(folder / f"{stem}.xml", voc_text(objects))


def write_yolo(folder):
    for stem, objects in OBJECTS.items():
        rows = ""
        for name, x1, y1, x2, y2 in objects:
            fields = (
                NAMES.index(name),
                (x1 + x2) / 160,
                (y1 + y2) / 100,
                (x2 - x1) / 80,
                (y2 - y1) / 50,
            )
            rows += " ".join(map(str, fields)) + "\n"
        if rows:
            write(folder / f"{stem}.txt", rows)


def coco_document(prefix=""):
    ids = {"cat": 0, "dög": 17}
    return {
        "images": [
            {"id": 9 * i, "file_name": f"{prefix}{stem}.jpg", "width": 80, "height": 50}
            for i, stem in enumerate(OBJECTS)
        ],
        "annotations": [
            {"image_id": 9 * i, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for i, objects in enumerate(OBJECTS.values())
            for name, x1, y1, x2, y2 in objects
        ],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
    }


def write_coco(path, prefix=""):
    return write(path, json.dumps(coco_document(prefix)))


def contents(dataset):
    return {
        image.path.stem: sorted(
            (dataset.class_names[label - 1], *box)
            for label, box in zip(
                image.labels, image.boxes.astype(float).round(2).tolist(), strict=True
            )
        )
        for image in dataset.images
    }


ROW = "0 .5 .5 .2 .4\n"


def photo(path, size=SIZE):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path)
    return path


def write_tree(root, *paths):
    """Makes each photo, and each label file with one box. `{a,b}` stands for both."""
    for path in paths:
        if "{" in path:
            before, choices, after = re.fullmatch(r"(.*?)\{(.*?)\}(.*)", path).groups()
            write_tree(root, *(before + choice + after for choice in choices.split(",")))
        elif path.endswith(".txt"):
            write(root / path, ROW)
        elif path.endswith(".xml"):
            write(root / path, voc_text([("cat", 10, 5, 30, 25)]))
        else:
            photo(root / path)


def write_coco_of(path, *names):
    """With one box for each image."""
    document = {
        "images": [{"id": i, "file_name": name} for i, name in enumerate(names)],
        "annotations": [
            {"image_id": i, "category_id": 1, "bbox": [1, 2, 3, 4]} for i in range(len(names))
        ],
        "categories": [{"id": 1, "name": "cat"}],
    }
    return write(path, json.dumps(document))


def paths_of(dataset, root):
    return [image.path.relative_to(root).as_posix() for image in dataset.images]
