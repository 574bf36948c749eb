"""The files of a data folder: which image a name means, and which split a file is in."""

import itertools
import re
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

from rcnn_ops.data.images import SUFFIXES, list_files
from rcnn_ops.data.labels import read_text
from rcnn_ops.errors import InputError

_SYNONYMS = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}


def _plain(name: str) -> str:
    """Names are compared as Windows and macOS compare them."""
    return unicodedata.normalize("NFC", name).casefold()


def _split_name(name: str) -> str:
    return _SYNONYMS.get(_plain(name), _plain(name))


class AmbiguousImageError(InputError):
    def __init__(self, source: Path, name: str, images: list[Path]) -> None:
        super().__init__(f"{source}: {name} could be {images[1]} or {images[0]}")
        self.images = images


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = list_files(root)
        self.images = self.with_suffix(*SUFFIXES)
        self._by_stem = defaultdict(list)
        for image in self.images:
            self._by_stem[_plain(image.stem)].append(image)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def has_image(self, stem: str) -> bool:
        return _plain(stem) in self._by_stem

    def find_image(self, names: list[str], source: Path) -> Path:
        """The image that `source` means by the first of `names` that exists."""
        for name in names:
            wanted = PurePosixPath(name.replace("\\", "/"))
            stem = wanted.stem if wanted.suffix.lower() in SUFFIXES else wanted.name
            candidates = [
                image
                for image in self._by_stem.get(_plain(stem), [])
                if not self._in_other_splits(image, source)
            ]
            ranked = sorted(
                ((self._fit(image, wanted, source), image) for image in candidates), reverse=True
            )
            best = [image for fit, image in ranked if fit == ranked[0][0]]
            if len(best) > 1:
                raise AmbiguousImageError(source, name, best)
            if best:
                return best[0]
        raise InputError(f"{source}: its image {names[0]} is not under {self.root}")

    def _in_other_splits(self, image: Path, source: Path) -> bool:
        """Splits often reuse names, so val's 1.jpg must not stand in for a missing one of train."""
        own, theirs = (self._words(path.parent) & {*_SYNONYMS.values()} for path in (image, source))
        return bool(own and theirs and not own & theirs)

    def _fit(self, image: Path, wanted: PurePosixPath, source: Path) -> tuple[int, ...]:
        """Among images of one stem: the folders that the name gives, then those of the source."""
        folders = [_plain(part) for part in image.parent.parts]
        pairs = zip(reversed(folders), reversed(wanted.parent.parts), strict=False)
        named = [*itertools.takewhile(lambda pair: pair[0] == _plain(pair[1]), pairs)]
        shared = self._words(image.parent) & self._words(source.with_suffix(""))
        same_suffix = _plain(image.suffix) == _plain(wanted.suffix)
        is_mask = any(
            "mask" in part or "segmentation" in part for part in self._words(image.parent)
        )
        return (
            len(named),
            image.parent == source.parent,
            len(shared),
            not is_mask,
            same_suffix,
            image.stem == wanted.stem,
        )

    def _words(self, path: Path) -> set[str]:
        """Each name on the way from the root, whole and in pieces: "val2017" is also "val"."""
        parts = path.relative_to(self.root).parts
        pieces = [
            word
            for part in parts
            for pattern in (r"[^\W_]+", r"[^\W\d_]+")
            for word in re.findall(pattern, part)
        ]
        return {_split_name(word) for word in (*parts, *pieces)}

    def is_in_split(self, path: Path, split: str) -> bool:
        return _split_name(split) in self._words(path)

    def listed_images(self, split: str) -> set[Path] | None:
        """The images of each file called after the split, such as ImageSets/Main/train.txt."""
        lists = [
            path
            for path in self.with_suffix(".txt")
            if _split_name(path.stem) == _split_name(split)
        ]
        lists = [path for path in lists if _plain(path.parent.name) == "main"] or lists
        if not lists or self.has_image(lists[0].stem):  # then it is the labels of train.jpg
            return None
        return {
            self.find_image([line.strip()], path)
            for path in lists
            for line in read_text(path).splitlines()
            if line.strip() and not line.startswith("#")
        }
