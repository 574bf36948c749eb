"""An ultralytics YAML file: the classes, and the folders or lists of each split."""

import itertools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from rcnn_ops.data.folder import SPLITS, first_bytes, split_name
from rcnn_ops.data.labels import class_name, read_lines
from rcnn_ops.data.layouts import images_root
from rcnn_ops.errors import InputError

SUFFIXES = (".yaml", ".yml")
_NULLS = ("", "null", "Null", "NULL", "None", "~")


@dataclass
class Config:
    path: Path
    names: dict[int, str] = field(default_factory=dict)
    keypoint_fields: int = 0
    """How many numbers follow the box in a row."""
    splits: dict[str, list[Path]] = field(default_factory=dict)
    """Folders and list files, which need not exist."""

    def existing(self) -> list[Path]:
        return [entry for entries in self.splits.values() for entry in entries if entry.exists()]

    def roots(self) -> list[Path]:
        """Folders that hold the splits' images and their labels."""
        homes = [entry if entry.is_dir() else entry.parent for entry in self.existing()]
        for entry in filter(Path.is_file, self.existing()):
            listed = {os.path.dirname(line): line for line in read_lines(entry)}.values()
            images = [Path(os.path.normpath(entry.parent / line)) for line in listed]
            homes += [image.parent for image in images if os.path.isfile(image)]
        roots = []
        for home in homes:
            if root := images_root(home):
                roots.append(root.parent)
            elif self.path.parent in home.parents:
                roots.append(home.parent)
        roots = [*dict.fromkeys(roots + homes)]
        listed_roots = set(roots)
        return [
            root for root in roots if root.is_symlink() or listed_roots.isdisjoint(root.parents)
        ]


def is_config(path: Path) -> bool:
    """Judged by its keys, so that other tools' YAML files are left alone."""
    text = first_bytes(path, 1 << 20)
    return not text or bool(re.search(rb"""\b(names|nc|train)["']?\s*:""", text))


def _locate(home: Path, root: str, entries: dict[str, list[str]]) -> dict[str, list[Path]]:
    """As written if that exists; else with the same leading folders dropped from every entry.

    That finds data beside the file, whether it says Roboflow's `../` or another machine's path.
    """
    written = {
        split: [PurePosixPath(root.replace("\\", "/"), one.replace("\\", "/")) for one in ones]
        for split, ones in entries.items()
    }
    everything = [path.parts for paths in written.values() for path in paths]
    columns = zip(*everything, strict=False)
    shared = len([*itertools.takewhile(lambda parts: len(set(parts)) == 1, columns)])
    most_dropped = min(shared, max(min(map(len, everything)) - 1, len(PurePosixPath(root).parts)))
    tries = [(home, dropped) for dropped in range(most_dropped + 1)]
    tries += [(home / "datasets", 0), (home.parent, 0)]  # where ultralytics and YOLOv5 look
    options = [
        {
            split: [Path(os.path.normpath(base.joinpath(*path.parts[dropped:]))) for path in paths]
            for split, paths in written.items()
        }
        for base, dropped in tries
    ]
    return max(options, key=lambda one: sum(p.exists() for paths in one.values() for p in paths))


def _texts(key: str, value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(one, str) for one in values):
        raise ValueError(f"{key} is {value!r}, expected a path or a list of paths")
    return [one.strip() for one in values if one.strip() not in _NULLS]


def read_config(path: Path) -> Config:
    config = Config(path)
    try:
        # The base loader leaves every value as text: a class called "no" is not False.
        document = yaml.load(path.read_bytes(), yaml.BaseLoader)
        if not document:
            raise InputError(f"{path} is empty, expected the class names")
        if not isinstance(document, dict):
            raise ValueError("expected keys such as `train:` and `names:`")
        document = {key.strip().lower(): value for key, value in document.items()}
        if not document.keys() & {"names", "nc", "path", "val"}:
            return config  # training options, in which `train` means something else
        names = document.get("names", {})
        if isinstance(names, str):
            raise ValueError(f"names is {names!r}, expected a list")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        config.names = {int(index): class_name(name) for index, name in pairs}
        if "kpt_shape" in document:
            points, fields_each = map(int, document["kpt_shape"])
            config.keypoint_fields = points * fields_each
        entries = {
            split_name(key): texts
            for key, value in document.items()
            if split_name(key) in SPLITS and (texts := _texts(key, value))
        }
        if entries:
            root = "".join(_texts("path", document.get("path", "")))
            config.splits = _locate(path.parent, root, entries)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from error
    return config
