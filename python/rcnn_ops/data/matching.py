"""Which image a label file or a list means, when folders reuse names or hold copies."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from rcnn_ops.data.folder import Folder, label_folders, words
from rcnn_ops.data.images import COMMON_SUFFIXES
from rcnn_ops.data.labels import plain
from rcnn_ops.errors import InputError

Place = tuple[str, ...]
"""The words of a path that say where a file belongs, such as ("train", "clip", "7")."""

_PHOTO_WORDS = frozenset({"images", "image", "imgs", "img", "jpegimages", "photos", "frames"})
_ROLE_WORDS = _PHOTO_WORDS | {"labels", "label", "annotations", "annotation", "instances"}
_MASK_WORDS = frozenset({"masks", "mask", "segmentationclass", "segmentationobject"})
_MOST_TIES = 8  # more is no stray copy but a layout that cannot be paired, so stop at once


def _place(parts: Iterable[str]) -> Place:
    return tuple(word for part in parts for word in words(part) if word not in _ROLE_WORDS)


class _Index:
    """Images by stem and place, where a place keeps only words that the labels' places have.

    So frames/clip7/ is at ("clip", "7") if some labels are, and then only those can mean it.
    """

    def __init__(self, folder: Folder, known: set[str]) -> None:
        self.stems_in: dict[Path, list[str]] = defaultdict(list)
        for stem, images in folder.by_stem.items():
            for image in images:
                self.stems_in[image.parent].append(stem)
        self.parts = {home: home.relative_to(folder.root).parts for home in self.stems_in}
        whole = {home: _place(parts) for home, parts in self.parts.items()}
        place = {home: tuple(word for word in whole[home] if word in known) for home in whole}
        self.has_other_words = {home: place[home] != whole[home] for home in whole}
        self.prefixes = {one[:end] for one in place.values() for end in range(len(one) + 1)}

        longest: Counter[tuple[str, int]] = Counter()
        for home, stems in self.stems_in.items():
            for stem in stems:
                key = stem, len(home.parts)
                longest[key] = max(longest[key], len(place[home]))
        self.images: dict[str, dict[Place, list[Path]]] = defaultdict(dict)
        for stem, images in folder.by_stem.items():
            for image in images:
                home = image.parent
                # clip9/ has no labels, and must not stand in for a clip whose images are missing.
                is_stranger = len(place[home]) < longest[stem, len(home.parts)]
                if not (is_stranger and self.has_other_words[home]):
                    self.images[stem].setdefault(place[home], []).append(image)
        self.reuses_names = {
            home: any(len(self.images[stem]) > 1 for stem in stems)
            for home, stems in self.stems_in.items()
        }

    def places_within(self, own: Place) -> set[Place]:
        """Those that are `own` with words left out."""
        places: set[Place] = {()}
        for word in own:
            places |= {(*place, word) for place in places} & self.prefixes
        return places

    def candidates(self, stem: str, places: set[Place]) -> list[Path]:
        by_place = self.images[stem]
        if found := [place for place in places if place in by_place]:
            most = max(map(len, found))
            return [image for place in found if len(place) == most for image in by_place[place]]
        if len(by_place) > 1:
            return []
        (anywhere,) = by_place.values()
        return [image for image in anywhere if not self.reuses_names[image.parent]]

    def fit(self, image: Path, source: Path, name: str) -> tuple[int, ...]:
        """Between images of one name and place, the first of these that differs decides."""
        home, written = image.parent, Path(name)
        pairs = zip(reversed(home.parts), reversed(written.parent.parts), strict=False)
        own_words = {word for part in self.parts[home] for word in words(part)}
        return (
            str(home) == os.path.normpath(source.parent / written.parent),
            len([*itertools.takewhile(lambda pair: plain(pair[0]) == plain(pair[1]), pairs)]),
            plain(str(source.parent)) in label_folders(home),
            not self.has_other_words[home],
            own_words.isdisjoint(_MASK_WORDS),
            not own_words.isdisjoint(_PHOTO_WORDS),
            plain(image.suffix) == plain(written.suffix),
            image.suffix.lower() in COMMON_SUFFIXES,
            image.stem in (written.stem, written.name),
        )

    def copies(self, chosen: dict[str, Path]) -> set[Path]:
        """The folders whose images were mostly passed over, such as masks or drawn pictures."""
        wins = Counter(image.parent for image in chosen.values())
        return {
            home
            for home, count in wins.items()
            if len(wins) > 1 and sum(stem in chosen for stem in self.stems_in[home]) >= 2 * count
        }


def find_images(
    folder: Folder, references: Sequence[tuple[Path, str]], *, lists: bool
) -> list[list[Path]]:
    """For each file and the image name that it gives: that image, none, or those that tie.

    Args:
        lists: whether the files name many images each. Their own names are then part of the place.
    """
    names = [name.replace("\\", "/") for _, name in references]
    groups = defaultdict(list)
    for index, (source, _) in enumerate(references):
        own_name = source.stem if lists else ""
        groups[source.parent, own_name, names[index].rpartition("/")[0]].append(index)
    places = {
        (home, *rest): _place([os.path.relpath(home, folder.root), *rest]) for home, *rest in groups
    }
    images = _Index(folder, {word for place in places.values() for word in place})

    results: list[list[Path]] = [[] for _ in references]
    for group, indices in groups.items():
        within, split = images.places_within(places[group]), folder.split_of(group[0])
        chosen = {}
        for index in indices:
            source, name = references[index][0], names[index]
            if not (stem := folder.stem_of(name)):
                continue
            found = images.candidates(stem, within)
            if split and not group[2]:
                found = [image for image in found if folder.split_of(image.parent) in (split, None)]
            if len(found) > 1:
                fits = {image: images.fit(image, source, name) for image in found}
                best = max(fits.values())
                found = sorted(image for image in found if fits[image] == best)
            if len(found) > _MOST_TIES:
                raise InputError(f"{source}: {why_not_found(folder, name, found)}")
            if found:
                results[index], chosen[stem] = found, found[0]
        if copies := images.copies(chosen):
            for index in indices:
                results[index] = [image for image in results[index] if image.parent not in copies]
    return results


def why_not_found(folder: Folder, name: str, ties: list[Path]) -> str:
    if ties:
        return f"{name} could be {ties[0]} or {ties[1]}"
    if stem := folder.stem_of(name):
        return f"its image {name} is missing; {folder.by_stem[stem][0]} is in another's folder"
    return f"its image {name} is not under {folder.root}"
