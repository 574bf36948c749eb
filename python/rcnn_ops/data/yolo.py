"""YOLO text: one file per image, and a line of `class x y width height` per object."""

from pathlib import Path

import yaml

from rcnn_ops.data.labels import Annotation, Label, class_name, number, read_text
from rcnn_ops.errors import InputError


def is_names_file(path: Path) -> bool:
    is_list = path.name.lower() in ("classes.txt", "labels.txt", "_darknet.labels")
    return is_list or path.suffix.lower() in (".names", ".yaml", ".yml")


def _names_in(path: Path) -> dict[int, str]:
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty, expected the class names")
    if path.suffix.lower() not in (".yaml", ".yml"):
        return dict(
            enumerate(line.strip() for line in read_text(path).splitlines() if line.strip())
        )
    try:
        # The base loader leaves every value as text: a class called "no" is not False.
        document = yaml.load(path.read_bytes(), yaml.BaseLoader)
        names = document.get("names", {}) if isinstance(document, dict) else {}
        if isinstance(names, str):
            raise ValueError(f"names is {names!r}, expected a list")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(index): class_name(name) for index, name in pairs}
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error


def read_names(paths: list[Path]) -> dict[int, str]:
    """The class names by number, on which all the files must agree. Empty if none has any."""
    found = {path: names for path in paths if (names := _names_in(path))}
    first = next(iter(found), None)
    for path, names in found.items():
        if first and names != found[first]:
            raise InputError(f"{first} and {path} give different class names; keep one of them")
    return found[first] if first else {}


def _label(fields: list[str], names: dict[int, str]) -> Label:
    is_polygon = len(fields) >= 7 and len(fields) % 2 == 1
    if len(fields) != 5 and not is_polygon:
        raise ValueError(f"it has {len(fields)} fields, expected `class x y width height`")
    index, *values = (number(field, "a field") for field in fields)
    if index < 0 or index % 1 or (names and index not in names):
        raise ValueError(f"the class is {fields[0]}, expected {sorted(names) or 'a whole number'}")
    if not all(-0.5 <= value <= 1.5 for value in values):
        raise ValueError("it has pixels or percentages, expected shares of the image, from 0 to 1")
    if is_polygon:
        box = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        x, y, width, height = values
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Label(names.get(int(index), str(int(index))), box)


def read_yolo(path: Path, names: dict[int, str]) -> Annotation:
    annotation = Annotation(path, [path.stem], relative=True)
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            if fields := line.partition("#")[0].split():
                annotation.labels.append(_label(fields, names))
        except ValueError as error:
            raise InputError(f"{path}: line {line_number}: {error}") from error
    return annotation
