"""Gives each annotation its image, and each image among labelled ones an annotation."""

import dataclasses
import functools
import os
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rcnn_ops.data import layouts
from rcnn_ops.data.folder import Folder
from rcnn_ops.data.images import COMMON_SUFFIXES
from rcnn_ops.data.labels import Annotation, plain
from rcnn_ops.errors import InputError

_MOST_TIES = 8  # more is no stray copy but a layout that cannot be paired, so stop at once


class _Origin(NamedTuple):
    """What the images of a group have in common."""

    path: Path
    """The folder of their label files, or the file that lists them."""
    written: str
    """The folders that are written before their names."""


@dataclasses.dataclass
class _Wanted:
    annotation: Annotation
    name: str
    stem: str
    images: list[Path] = dataclasses.field(default_factory=list)
    """The one that it means, or those that it could mean."""


def _preferring(paths: list[Path], *tests: Callable[[Path], object]) -> list[Path]:
    for test in tests:
        if len(paths) > 1:
            paths = [*filter(test, paths)] or paths
    return paths


def _best_named(images: list[Path], name: str) -> list[Path]:
    """Of images with one stem, as `a.jpg` and `a.dng` or `A.jpg` have."""
    return _preferring(
        images,
        lambda image: plain(name).endswith(plain(image.suffix)),
        lambda image: image.suffix.lower() in COMMON_SUFFIXES,
        lambda image: name.startswith(image.stem),
    )


def _by_layout(folder: Folder, origin: _Origin, group: list[_Wanted]) -> None:
    """A path may be another machine's, so it is tried with fewer and fewer of its folders."""
    is_list = origin.path not in folder.directories
    bases = (layouts.of_list if is_list else layouts.of_label_folder)(folder, origin.path)
    parts, homes = origin.written.split("/"), []
    tails = dict.fromkeys("/".join(parts[start:]) for start in range(len(parts) + 1))
    # The <filename> of an XML file goes stale when files are moved, so its folders come last.
    for tail in tails if is_list else reversed(tails):
        homes += [home for base in bases for home in folder.called(os.path.join(base, tail))]
        homes += folder.only_one_ending_in(tail)
    for one in group:
        found = (folder.homes[home].get(one.stem) for home in homes)
        one.images = _best_named(next(filter(None, found), []), one.name)


def _among(folder: Folder, homes: list[Path], origin: _Origin, group: list[_Wanted]) -> None:
    """Whole folders are chosen, so that no mask or drawn copy stands in for a missing photo."""
    names = {plain(one.name) for one in group}

    def images_in(home: Path) -> list[Path]:
        return [image for one in group for image in folder.homes[home].get(one.stem, [])]

    chosen = _preferring(
        sorted(filter(images_in, homes)),
        lambda home: plain(str(home)).endswith(plain(f"/{origin.written}")),
        lambda home: folder.split_of(home) == folder.split_of(origin.path),
        lambda home: not layouts.holds_masks(home.relative_to(folder.root)),
        layouts.images_root,
        lambda home: any(plain(image.name) in names for image in images_in(home)),
    )
    for one in group:
        found = [image for home in chosen for image in folder.homes[home].get(one.stem, [])]
        one.images = _best_named(found, one.name)
        if len(one.images) > _MOST_TIES:
            raise InputError(f"{one.annotation.source}: {_why_not_found(folder, one)}")


def _why_not_found(folder: Folder, one: _Wanted) -> str:
    if one.images:
        return f"{one.name} could be {one.images[0]} or {one.images[1]}"
    if one.stem:
        return f"its image {one.name} is missing; {folder.by_stem[one.stem][0]} is another's"
    return f"its image {one.name} is not under {folder.root}"


def _find(folder: Folder, groups: dict[_Origin, list[_Wanted]]) -> None:
    """By the layout; failing that in a twin folder; and failing that by the name alone."""

    def in_split_of(path: Path, homes: set[Path]) -> list[Path]:
        split = folder.split_of(path)
        return [home for home in homes if not split or folder.split_of(home) in (split, None)]

    everything = [one for group in groups.values() for one in group]
    for origin, group in groups.items():
        _by_layout(folder, origin, group)

    # A folder that repeats the name of an image that has been found may hold copies.
    stems = {one.stem for one in everything if one.images}
    free = {home for home, own in folder.homes.items() if stems.isdisjoint(own)}
    for origin, group in groups.items():
        if not any(one.images for one in group):
            twins = folder.twins_of(origin.path) & free
            _among(folder, in_split_of(origin.path, twins), origin, group)

    taken = {image for one in everything for image in one.images}

    def homes_of_others(wanted: list[_Wanted]) -> set[Path]:
        stems = {one.stem for one in wanted}
        return {i.parent for stem in stems for i in folder.by_stem[stem] if i not in taken}

    copies = homes_of_others([one for one in everything if one.images])
    for origin, group in groups.items():
        if rest := [one for one in group if one.stem and not one.images]:
            homes = in_split_of(rest[0].annotation.source.parent, homes_of_others(rest) - copies)
            _among(folder, homes, origin, rest)


def with_images(folder: Folder, annotations: list[Annotation], *, lists: bool) -> list[Annotation]:
    """One that could be for several images is rejected for each, so that none passes for empty.

    Args:
        lists: whether each file names many images.
    """
    paired = [one for one in annotations if not one.image_names]
    groups = defaultdict(list)
    for one in annotations:
        if one.image_names:
            path = next(filter(folder.stem_of, one.image_names), one.image_names[0])
            written, _, name = path.replace("\\", "/").rpartition("/")
            wanted = _Wanted(one, name, folder.stem_of(name) or "")
            groups[_Origin(one.source if lists else one.source.parent, written)].append(wanted)
    _find(folder, groups)
    for wanted in (wanted for group in groups.values() for wanted in group):
        one = wanted.annotation
        if len(wanted.images) == 1:
            one.image = wanted.images[0]
            paired.append(one)
        else:
            one.reject(_why_not_found(folder, wanted))
            paired += [dataclasses.replace(one, image=image) for image in wanted.images] or [one]
    return paired


def without_stale(annotations: list[Annotation]) -> list[Annotation]:
    """Drops a folder such as labels_old/, most of whose images have labels in the usual place."""
    usual_folders = functools.cache(layouts.usual_label_folders)
    usual = {
        one.image: one.source.parent
        for one in annotations
        if one.image and plain(str(one.source.parent)) in usual_folders(one.image.parent)
    }
    balance: Counter[Path] = Counter()
    for one in annotations:
        is_second = one.image in usual and usual[one.image] != one.source.parent
        balance[one.source.parent] += 1 if is_second else -1
    return [one for one in annotations if balance[one.source.parent] <= 0]


def images_without_objects(
    folder: Folder, annotations: list[Annotation], *, whole_tree: bool
) -> list[Annotation]:
    """Labelling tools write no file for these, so they are the others in labelled images' folders.

    Args:
        whole_tree: whether to take all the folders under `images`, as ultralytics does.
    """
    labelled = {(one.image.parent, plain(one.image.stem)) for one in annotations if one.image}
    homes = {home for home, _ in labelled}
    if whole_tree:
        roots = set(map(layouts.images_root, homes)) - {None}
        stems = {stem for _, stem in labelled}
        inside = {home for home in folder.homes if layouts.images_root(home) in roots}
        # A folder that repeats labelled names may hold copies, whose objects must not be unlearnt.
        homes |= inside - {image.parent for stem in stems for image in folder.by_stem[stem]}
    return [
        Annotation.empty(image)
        for home in homes
        for stem, images in folder.homes[home].items()
        if (home, stem) not in labelled
        for image in images
    ]


def one_for_each_image(annotations: list[Annotation]) -> list[Annotation]:
    """In the order of the images. An image with two different sets of labels is rejected."""

    def is_by_stale_name(one: Annotation) -> bool:
        return len(one.image_names) > 1 and plain(one.source.stem) != plain(one.path.stem)

    kept: dict[Path | None, Annotation] = {}
    rejected = []
    for one in sorted(annotations, key=lambda one: (one.path.parts, is_by_stale_name(one))):
        if not one.image:
            rejected.append(one)
        elif (first := kept.setdefault(one.image, one)) is one:
            continue
        elif is_by_stale_name(one) and not is_by_stale_name(first):
            one.reject(f"no image has its name, and {one.image} has labels of its own")
            rejected.append(one)
        elif one.problem or sorted(one.labels, key=str) != sorted(first.labels, key=str):
            first.reject(f"{one.image} is labelled twice: here and in {one.source}")
    return [*kept.values(), *rejected]
