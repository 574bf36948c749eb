"""Which annotations are in which split: by a YAML file, COCO files, lists or folders."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from rcnn_ops.data.folder import HELD_OUT, SPLITS, Folder, split_in, split_name, words
from rcnn_ops.data.images import SUFFIXES
from rcnn_ops.data.labels import Annotation, SkippedFile, plain, read_lines
from rcnn_ops.data.layouts import usual_label_folders
from rcnn_ops.data.pairing import with_images
from rcnn_ops.errors import InputError

Splits = dict[str, list[Annotation]]

# Lists may give a class, a flag or the label file after the image's name.
_ANY_SUFFIX = "|".join(map(re.escape, SUFFIXES))
_NAME_WITH_SUFFIX = re.compile(rf"""["']?(.+?({_ANY_SUFFIX}))["'\s,;]""", re.IGNORECASE)
_NUMBERS_AT_END = re.compile(r"\s+-?\d+$")


def _listed_name(folder: Folder, line: str) -> str:
    if match := _NAME_WITH_SUFFIX.match(line + " "):
        return line if folder.stem_of(line) and line.count("/") == match[1].count("/") else match[1]
    return line if folder.stem_of(line) else _NUMBERS_AT_END.sub("", line)


def _list_files(folder: Folder, split: str) -> list[Path]:
    """Such as ImageSets/Main/train.txt, but not the labels of train.jpg."""
    lists = [
        path
        for path in folder.with_suffix(".txt")
        if split_name(path.stem) == split and not folder.stem_of(path.stem)
    ]
    return [path for path in lists if plain(path.parent.name) == "main"] or lists


def _members(folder: Folder, annotations: list[Annotation], given: dict[str, list[Path]]) -> Splits:
    """The annotations of each split's folders and list files."""
    by_image = defaultdict(list)
    for one in annotations:
        by_image[one.image].append(one)
    is_voc = any(one.source.suffix.lower() == ".xml" for one in annotations)
    lines = [
        Annotation(path, [_listed_name(folder, line)])
        for path in {path for paths in given.values() for path in paths if path.is_file()}
        for line in read_lines(path)
        if not line.startswith("#")
    ]
    found = defaultdict(list)
    for line in with_images(folder, lines, lists=True) if lines else []:
        if line.problem or not line.image:
            found[line.source].append(line)
            continue
        own = by_image[line.image] = by_image[line.image] or [Annotation.empty(line.image)]
        if is_voc and plain(line.source.parent.name) == "main" and not own[0].has_file:
            reason = (
                f"it is in {line.source.name}, but {line.image.stem}.xml is missing. If it has no "
                "objects, give it an XML file without any"
            )
            own[0].problem = SkippedFile(line.image, reason)
        found[line.source] += own

    if entries := {path for paths in given.values() for path in paths if path.is_dir()}:
        labelled = {(image.parent, plain(image.stem)) for image in by_image if image}
        for image in folder.images:
            if (image.parent, plain(image.stem)) not in labelled:
                by_image[image] = [Annotation.empty(image)]
            for entry in entries.intersection(image.parents):
                found[entry] += by_image[image]
        homes = {home: entry for entry in entries for home in usual_label_folders(entry)}
        homes |= {plain(str(entry)): entry for entry in entries}
        for orphan in by_image[None]:
            for home in homes.keys() & (plain(str(up)) for up in orphan.source.parents):
                found[homes[home]].append(orphan)
    return {
        split: list(dict.fromkeys(one for path in paths for one in found[path]))
        for split, paths in given.items()
    }


def _without(annotations: list[Annotation], others: Iterable[Annotation]) -> list[Annotation]:
    taken = {one.image or one for one in others}
    return [one for one in annotations if (one.image or one) not in taken]


def _is_labelled(annotations: list[Annotation]) -> bool:
    """A label file that cannot be read counts, so that it is reported."""
    return any(
        one.labels or (one.problem and (one.relative or one.source.suffix.lower() == ".xml"))
        for one in annotations
    )


def find_splits(
    folder: Folder,
    annotations: list[Annotation],
    declared: dict[str, list[Path]],
    unread: set[str | None],
) -> tuple[Splits, list[Annotation]]:
    """The usual splits that have labels, and everything that is part of the data.

    Args:
        declared: each split's folders and lists, if a YAML file gives them.
        unread: the splits of COCO files whose annotations are not among these.
    """
    by_file: Splits = {}
    by_folder: Splits = {}
    for one in annotations:
        if one.source.suffix.lower() == ".json" and (split := split_in(one.source.stem)):
            by_file.setdefault(split, []).append(one)
        elif split := folder.split_of(one.source.parent) or folder.split_of(one.path.parent):
            by_folder.setdefault(split, []).append(one)
    lists = {split: paths for split in SPLITS if (paths := _list_files(folder, split))}
    stated = _members(folder, annotations, declared or lists) | by_file
    training = [
        path for split in ("train", "trainval") for path in (declared or lists).get(split, [])
    ]
    if training and all(path.is_file() and not read_lines(path) for path in training):
        raise InputError(f"{training[0]} is empty, expected the images to train on")
    if declared:
        annotations = list(dict.fromkeys(one for own in stated.values() for one in own))
        # Folders add to a YAML file only what it lacks altogether: something held out.
        added = set() if declared.keys() & HELD_OUT else by_folder.keys() & HELD_OUT
        by_folder = {split: _without(by_folder[split], annotations) for split in added}
        annotations += [one for own in by_folder.values() for one in own]

    splits = by_folder | stated
    for split in splits.keys() & HELD_OUT:
        if not _is_labelled(splits[split]):
            unlabelled = set(splits.pop(split))
            annotations = [one for one in annotations if one not in unlabelled]
    if not stated.keys() & {"train", "trainval"}:
        held_out = [one for split in HELD_OUT for one in splits.get(split, [])]
        rest = _without(splits.pop("train", [] if "trainval" in splits else annotations), held_out)
        # With nothing held out, train/ beside other labelled folders may well be a class.
        if (held_out or unread.intersection(HELD_OUT)) and _is_labelled(rest):
            splits["train"] = rest
    return {split: splits[split] for split in SPLITS if splits.get(split)}, annotations


def called(folder: Folder, paths: Sequence[Path], split: str) -> set[Path]:
    """The paths with a part that is `split`, or failing that, with a part that has its words."""
    wanted = " ".join(("", *words(split), ""))
    # A folder around all of them counts only if nothing inside it has the name.
    for top in (Path(os.path.commonpath(paths or [folder.root])), folder.root):
        parts = {path: path.parts[len(top.parts) :] for path in paths}
        named = {path for path, own in parts.items() if split in map(split_name, own)} or {
            path
            for path, own in parts.items()
            if any(wanted in " ".join(("", *words(part), "")) for part in own)
        }
        if named:
            break
    return named


def other_split(folder: Folder, annotations: list[Annotation], split: str) -> list[Annotation]:
    """A split of any other name: that of a list, a folder or a COCO file."""
    if lists := _list_files(folder, split):
        return _members(folder, annotations, {split: lists})[split]
    homes = {
        one: (
            one.source.parent if one.image_id is None else one.source.with_suffix(""),
            one.path.parent,
        )
        for one in annotations
    }
    named = called(folder, list({home for own in homes.values() for home in own}), split)
    return [one for one in annotations if not named.isdisjoint(homes[one])]
