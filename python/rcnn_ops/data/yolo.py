"""YOLO text: one file per image, and a line of `class x y width height` per object."""

import re
from pathlib import Path

from rcnn_ops.data import ultralytics
from rcnn_ops.data.folder import Folder, first_bytes, words
from rcnn_ops.data.labels import Annotation, Label, class_name, number, read_lines, read_text
from rcnn_ops.errors import InputError

_ROW = re.compile(rb"^\s*\d+(\.0*)?([ \t]+[\d.eE+-]+){4}", re.MULTILINE)


def _is_names_file(path: Path) -> bool:
    is_list = path.name.lower() in ("classes.txt", "labels.txt", "_darknet.labels")
    return is_list or path.suffix.lower() == ".names"


def has_rows(path: Path) -> bool:
    return bool(_ROW.search(first_bytes(path)))


def label_files(folder: Folder) -> list[Path]:
    """Text files called after an image, and those of the same kind whose image is missing."""
    texts = [path for path in folder.with_suffix(".txt") if not _is_names_file(path)]
    named = {path for path in texts if folder.stem_of(path.stem)}
    homes = {path.parent for path in named}

    def is_among_labels(path: Path) -> bool:
        return not homes or path.parent in homes or "labels" in words(str(path.parent))

    return [path for path in texts if path in named or (is_among_labels(path) and has_rows(path))]


def find_config(folder: Folder) -> ultralytics.Config:
    """What the folder's YAML files and lists of classes say, on which they must agree."""
    paths = filter(ultralytics.is_config, folder.with_suffix(*ultralytics.SUFFIXES))
    configs = [ultralytics.read_config(path) for path in paths]
    for path in filter(_is_names_file, folder.files):
        if not (names := dict(enumerate(map(class_name, read_lines(path))))):
            raise InputError(f"{path} is empty, expected the class names")
        configs.append(ultralytics.Config(path, names))
    configs.sort(key=lambda one: (not one.existing(), not one.splits, not one.keypoint_fields))
    chosen = configs[0] if configs else ultralytics.Config(folder.root)
    for other in configs[1:]:
        if other.names and not chosen.names:
            chosen.names = other.names
        differ = {
            "class names": other.names and other.names != chosen.names,
            "splits": other.existing() and other.existing() != chosen.existing(),
        }
        for what in filter(differ.get, differ):
            raise InputError(
                f"{chosen.path} and {other.path} give different {what}; keep one of them, or "
                "give a YAML file as the data"
            )
    return chosen


def _label(fields: list[str], config: ultralytics.Config) -> Label:
    if len(fields) in (9, 10) and fields[8][0].isalpha():
        raise ValueError("it is a rotated box in DOTA's format, and the models find upright ones")
    # A field after the box or its keypoints is a score or a track id.
    is_box = len(fields) - 5 in (0, 1, config.keypoint_fields, config.keypoint_fields + 1)
    is_polygon = not config.keypoint_fields and len(fields) >= 7 and len(fields) % 2 == 1
    if not is_box and not is_polygon:
        raise ValueError(
            f"it has {len(fields)} fields, expected `class x y width height` with spaces between"
            + ("; keypoints need the right kpt_shape in a YAML file" if len(fields) > 6 else "")
        )
    index, *values = (number(field, "a field") for field in fields)
    values, names = values[:4] if is_box else values, config.names
    if index < 0 or index % 1 or (names and index not in names):
        expected = f"{min(names)} to {max(names)}" if names else "a whole number"
        raise ValueError(f"the class is {fields[0]}, expected {expected}")
    if not all(-0.5 <= value <= 1.5 for value in values):
        raise ValueError("it has pixels or percentages, expected shares of the image, from 0 to 1")
    if is_box:
        x, y, width, height = values
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        box = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    return Label(names.get(int(index), str(int(index))), box)


def read_yolo(path: Path, config: ultralytics.Config) -> Annotation:
    annotation = Annotation(path, [path.stem], relative=True)
    place = ""
    try:
        for line_number, line in enumerate(read_text(path).splitlines(), 1):
            place = f"line {line_number}: "
            if fields := line.partition("#")[0].split():
                annotation.labels.append(_label(fields, config))
    except (ValueError, OSError) as error:
        annotation.reject(f"{place}{error}")
    return annotation
