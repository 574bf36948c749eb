"""Gives each annotation its image, and each image among labelled ones an annotation."""

import dataclasses
from collections import Counter
from pathlib import Path

from rcnn_ops.data.folder import Folder, images_root, label_folders
from rcnn_ops.data.labels import Annotation, plain
from rcnn_ops.data.matching import find_images, why_not_found


def with_images(folder: Folder, annotations: list[Annotation], *, lists: bool) -> list[Annotation]:
    """One that could be for several images is rejected for each, so that none passes for empty."""
    paired = [one for one in annotations if not one.image_names]
    named = [one for one in annotations if one.image_names]
    names = [next(filter(folder.stem_of, one.image_names), one.image_names[0]) for one in named]
    references = [(one.source, name) for one, name in zip(named, names, strict=True)]
    found = find_images(folder, references, lists=lists)
    for annotation, name, images in zip(named, names, found, strict=True):
        if len(images) == 1:
            annotation.image = images[0]
            paired.append(annotation)
        else:
            annotation.reject(why_not_found(folder, name, images))
            paired += [dataclasses.replace(annotation, image=one) for one in images] or [annotation]
    return paired


def without_stale(annotations: list[Annotation]) -> list[Annotation]:
    """Drops a folder such as labels_old/, most of whose images have labels in the usual place."""
    usual = {
        one.image: one.source.parent
        for one in annotations
        if one.image and plain(str(one.source.parent)) in label_folders(one.image.parent)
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
        roots = set(map(images_root, homes)) - {None}
        stems = {stem for _, stem in labelled}
        inside = {home for home in {i.parent for i in folder.images} if images_root(home) in roots}
        # A folder that repeats labelled names may hold copies, whose objects must not be unlearnt.
        homes |= inside - {image.parent for stem in stems for image in folder.by_stem[stem]}
    return [
        Annotation.empty(image)
        for image in folder.images
        if image.parent in homes and (image.parent, plain(image.stem)) not in labelled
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
