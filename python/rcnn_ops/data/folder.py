"""The files of a data folder, and what their names say about splits."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path

from rcnn_ops.data.images import SUFFIXES, list_files
from rcnn_ops.data.labels import plain

SPLITS = ("train", "trainval", "val", "test")
HELD_OUT = ("val", "test")
_SYNONYMS = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}


def split_name(name: str) -> str:
    return _SYNONYMS.get(plain(name), plain(name))


@functools.lru_cache(1 << 16)
def words(name: str) -> tuple[str, ...]:
    """Of "instances_Valid2017", they are "instances", "val" and "2017"."""
    return tuple(map(split_name, re.findall(r"[^\W\d_]+|\d+", plain(name))))


def split_in(name: str) -> str | None:
    """The one split that a file's or folder's name mentions."""
    found = set(words(name)).intersection(SPLITS)
    if found == {"train", "val"}:
        return "trainval"
    return found.pop() if len(found) == 1 else None


def images_root(folder: Path) -> Path | None:
    """The last folder on the way that is called `images`, or `JPEGImages` in the VOC devkit."""
    return next(
        (up for up in (folder, *folder.parents) if plain(up.name) in ("images", "jpegimages")), None
    )


@functools.lru_cache(1 << 16)
def label_folders(folder: Path) -> tuple[str, ...]:
    """Where ultralytics and the VOC devkit keep the labels of a folder's images, as plain text."""
    if not (root := images_root(folder)):
        return ()
    inner = folder.relative_to(root)
    return tuple(plain(str(root.with_name(name) / inner)) for name in ("labels", "annotations"))


def _is_from_detect(path: Path) -> bool:
    return path.name == "detections.json" and b'"category_name"' in first_bytes(path)


def first_bytes(path: Path, count: int = 4096) -> bytes:
    """Enough to tell a file's kind. Dropping zero bytes lets UTF-16 be recognised too."""
    try:
        with path.open("rb") as file:
            return file.read(count).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    except OSError:
        return b""


class Folder:
    """Everything under one or more roots."""

    def __init__(self, *roots: Path) -> None:
        self.root = Path(os.path.commonpath(roots))
        self.files = list(dict.fromkeys(file for root in roots for file in list_files(root)))
        self._by_suffix = defaultdict(list)
        for file in self.files:
            self._by_suffix[file.suffix.lower()].append(file)
        drawn = {path.parent for path in self.with_suffix(".json") if _is_from_detect(path)}
        self.images = [path for path in self.with_suffix(*SUFFIXES) if path.parent not in drawn]
        self.by_stem: dict[str, list[Path]] = {}
        for image in self.images:
            self.by_stem.setdefault(plain(image.stem), []).append(image)
        self._splits = self._splits_by_folder()

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for suffix in sorted(suffixes) for path in self._by_suffix[suffix]]

    def stem_of(self, name: str) -> str | None:
        """The key in `by_stem` for an image's name, which may have folders and a suffix, or not."""
        name = plain(name).replace("\\", "/").rpartition("/")[2]
        stem, suffix = os.path.splitext(name)
        tries = [stem, name] if suffix in SUFFIXES else [name]
        return next((one for one in tries if one in self.by_stem), None)

    def split_of(self, folder: Path) -> str | None:
        return self._splits.get(folder)

    def _splits_by_folder(self) -> dict[Path, str | None]:
        folders = {file.parent for file in self.with_suffix(*SUFFIXES, ".xml", ".txt", ".json")}
        # A wrapper around all the images is no split, whatever it is called.
        wrapper = Path(os.path.commonpath({i.parent for i in self.images} or [self.root]))
        wrappers = {wrapper, *wrapper.parents}
        ways = {one: [up for up in (one, *one.parents) if up not in wrappers] for one in folders}
        mentioned = defaultdict(set)
        for folder in {up for way in ways.values() for up in way}:
            if split := split_in(folder.name):
                mentioned[folder.parent].add(split)

        def is_split(folder: Path) -> bool:
            """`val2017` is one; `training_data` only beside something like `test_data`."""
            is_bare = sum(not word.isdigit() for word in words(folder.name)) == 1
            return is_bare or len(mentioned[folder.parent]) > 1

        splits = {}
        for folder, way in ways.items():
            found = [split for up in way if (split := split_in(up.name)) and is_split(up)]
            # Both val/train/ (a class) and train/images/val/ are held out.
            splits[folder] = min(found, key=lambda split: split not in HELD_OUT, default=None)
        return splits
