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


def _is_from_detect(path: Path) -> bool:
    return path.name == "detections.json" and b'"category_name"' in first_bytes(path)


def first_bytes(path: Path, count: int = 4096) -> bytes:
    """Enough to tell a file's kind. Dropping zero bytes lets UTF-16 be recognised too."""
    try:
        with path.open("rb") as file:
            return file.read(count).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    except OSError:
        return b""


def _with_a_word_less(names: tuple[str, ...]) -> set[tuple[str, ...]]:
    return {names, *(names[:index] + names[index + 1 :] for index in range(len(names)))}


class Folder:
    """Everything under one or more roots."""

    def __init__(self, *roots: Path) -> None:
        self.root = Path(os.path.commonpath(roots))
        self.files = list(dict.fromkeys(file for root in roots for file in list_files(root)))
        self.directories = {file.parent for file in self.files}
        self._by_suffix = defaultdict(list)
        for file in self.files:
            self._by_suffix[file.suffix.lower()].append(file)
        drawn = {path.parent for path in self.with_suffix(".json") if _is_from_detect(path)}
        self.images: list[Path] = []
        self.by_stem: dict[str, list[Path]] = {}
        self.homes: dict[Path, dict[str, list[Path]]] = {}
        """Each folder's images, by stem."""
        for image in self.with_suffix(*SUFFIXES):
            if (home := image.parent) not in drawn:
                stem = plain(image.stem)
                self.images.append(image)
                self.by_stem.setdefault(stem, []).append(image)
                self.homes.setdefault(home, {}).setdefault(stem, []).append(image)
        self._by_ending, self._by_words = defaultdict(list), defaultdict(set)
        for home in self.homes:
            for start in range(len(home.parts)):
                self._by_ending[plain(os.path.join(*home.parts[start:]))].append(home)
            for key in _with_a_word_less(self._words(home)):
                self._by_words[key].add(home)
        self._splits = self._splits_by_folder()

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for suffix in sorted(suffixes) for path in self._by_suffix[suffix]]

    def stem_of(self, name: str) -> str | None:
        """The key in `by_stem` for an image's name, which may have folders and a suffix, or not."""
        name = plain(name).replace("\\", "/").rpartition("/")[2]
        stem, suffix = os.path.splitext(name)
        tries = [stem, name] if suffix in SUFFIXES else [name]
        return next((one for one in tries if one in self.by_stem), None)

    def way_up(self, directory: Path) -> list[Path]:
        """From there to the root."""
        return [directory, *directory.parents][: len(directory.parts) - len(self.root.parts) + 1]

    def called(self, path: str) -> list[Path]:
        """The folders of images with this absolute path, in any letter case."""
        homes = self._by_ending.get(plain(path := os.path.normpath(path)), [])
        return [home for home in homes if home.name == os.path.basename(path)] or homes

    def only_one_ending_in(self, path: str) -> list[Path]:
        homes = self._by_ending.get(plain(path), [])
        return homes if len(homes) == 1 else []

    def twins_of(self, path: Path) -> set[Path]:
        """The folders of images whose path is this one's but for a word: `raw/7` for `xml/7`."""
        own = self._words(path if path in self.directories else path.with_suffix(""))
        return {home for key in _with_a_word_less(own) for home in self._by_words.get(key, ())}

    def _words(self, path: Path) -> tuple[str, ...]:
        return words(os.path.relpath(path, self.root))

    def split_of(self, path: Path) -> str | None:
        """Of a folder, or of a file that is called after one, such as `instances_val2017.json`."""
        if path in self._splits:
            return self._splits[path]
        return split_in(path.stem) or self._splits.get(path.parent)

    def _splits_by_folder(self) -> dict[Path, str | None]:
        # A wrapper around all the images is no split, whatever it is called.
        wrapper = Path(os.path.commonpath([*self.homes] or [self.root]))
        wrappers = {wrapper, *wrapper.parents}
        ways = {
            one: [up for up in (one, *one.parents) if up not in wrappers]
            for one in self.directories
        }
        labelled = {file.parent for file in self.with_suffix(".xml", ".txt", ".json")}
        mentioned = defaultdict(set)
        for folder in {up for one in labelled.union(self.homes) for up in ways[one]}:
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
