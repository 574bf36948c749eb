"""Recognises a folder of labelled photos, and reads one split of it."""

import re
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from rcnn_ops.choices import LABEL_FORMATS
from rcnn_ops.data import coco, voc, yolo
from rcnn_ops.data.dataset import Dataset, label_image
from rcnn_ops.data.folder import AmbiguousImageError, Folder
from rcnn_ops.data.labels import Annotation, SkippedFile
from rcnn_ops.errors import InputError


def _label_files(folder: Folder) -> dict[str, list[Path]]:
    """By format, for those that are present."""
    texts = [path for path in folder.with_suffix(".txt") if not yolo.is_names_file(path)]
    # A text file among label files is one too, even if its image is missing.
    homes = {path.parent for path in texts if folder.has_image(path.stem)}
    numbers = re.compile(rb"\s*\d[\d\s.eE+-]*")
    files = {
        "voc": folder.with_suffix(".xml"),
        "coco": [path for path in folder.with_suffix(".json") if coco.is_coco(path)],
        "yolo": [
            path
            for path in texts
            if folder.has_image(path.stem)
            or (
                (not homes or path.parent in homes)
                and numbers.fullmatch(text := path.read_bytes())
                and b"." in text
            )
        ],
    }
    if not any(voc.read_voc(path) for path in files["voc"]):
        del files["voc"]
    return {name: paths for name, paths in files.items() if paths}


def _choose_format(folder: Folder, wanted: str | None) -> tuple[str, list[Path]]:
    found = _label_files(folder)
    if wanted in found or (wanted is None and len(found) == 1):
        name = wanted or next(iter(found))
        return name, found[name]
    if wanted or not found:
        what = (
            LABEL_FORMATS.get(wanted, wanted)
            if wanted
            else "Pascal VOC XML, COCO JSON or YOLO text"
        )
        raise InputError(f"{folder.root} holds no {what} labels")
    examples = " and ".join(f"{LABEL_FORMATS[name]} ({paths[0]})" for name, paths in found.items())
    raise InputError(
        f"{folder.root} holds {examples} labels; choose with --labels {'|'.join(found)}"
    )


def _choose_split(
    folder: Folder, form: str, files: list[Path], splits: Sequence[str]
) -> tuple[str | None, list[Path], set[Path] | None]:
    """The first split that exists, its label files, and its images if a file lists them."""
    for split in splits:
        named = [
            path
            for path in files
            if folder.is_in_split(path if form == "coco" else path.parent, split)
        ]
        if form == "coco" and named:
            return split, named, None
        if (listed := folder.listed_images(split)) is not None:
            return split, files, listed
        if named:
            return split, named, None
        if inside := {image for image in folder.images if folder.is_in_split(image.parent, split)}:
            return split, files, inside
    return None, files, None


def _read(folder: Folder, form: str, files: list[Path]) -> tuple[list[Annotation], dict[str, int]]:
    """The annotations, and each class's id."""
    ids: dict[str, int] = {}
    annotations: list[Annotation] = []
    if form == "coco":
        for own, own_ids in map(coco.read_coco, files):
            annotations += own
            ids = own_ids | ids
        return annotations, ids
    if form == "voc":
        annotations = [annotation for annotation in map(voc.read_voc, files) if annotation]
    else:
        names = yolo.read_names([path for path in folder.files if yolo.is_names_file(path)])
        annotations = [yolo.read_yolo(path, names) for path in files]
        if names:
            return annotations, {name: index + 1 for index, name in names.items()}
    used = sorted({label.name for annotation in annotations for label in annotation.labels})
    if form == "yolo":  # an unnamed class is called by its number
        return annotations, {name: int(name) + 1 for name in used}
    return annotations, {name: index + 1 for index, name in enumerate(used)}


def _pair(
    folder: Folder, form: str, annotations: list[Annotation], listed: set[Path] | None
) -> dict[Path, Annotation]:
    """Each image of the split with its annotation."""
    pairs: dict[Path, Annotation] = {}
    for annotation in annotations:
        try:
            image = folder.find_image(annotation.image_names, annotation.source)
        except InputError as error:
            meant = error.images if isinstance(error, AmbiguousImageError) else []
            if listed is None or not listed.isdisjoint(meant):
                raise
            continue  # every listed image was found, so this one is not in the split
        if listed is None or image in listed:
            if image in pairs:
                raise InputError(
                    f"{image} is labelled twice: in {pairs[image].source} and {annotation.source}"
                )
            pairs[image] = annotation

    # Labelling tools write no file for an image without objects; COCO and the VOC devkit list it.
    homes = {image.parent for image in pairs}
    others = (
        listed
        if listed is not None
        else []
        if form == "coco"
        else [i for i in folder.images if i.parent in homes]
    )
    is_devkit = form == "voc" and any(path.parent.name.lower() == "main" for path in folder.files)
    for image in sorted(set(others) - set(pairs)):
        if listed is not None and is_devkit:
            raise InputError(
                f"{image} is in the split, but {image.stem}.xml is missing. If it has no objects, "
                "give it an XML file without any"
            )
        pairs[image] = Annotation(image, [])
    return dict(sorted(pairs.items()))


def read_dataset(
    path: str | Path,
    split: str | None = None,
    labels: str | None = None,
    default_splits: Sequence[str] = (),
) -> Dataset:
    """Reads the labels and decodes every image once, so that a bad file shows now and not later.

    Args:
        path: a folder, a YOLO YAML file in it, or a COCO JSON file in it or in its `annotations`.
        split: the name of a list of images, of a folder, or of a COCO file; "all" takes
            every image.
        labels: "voc", "coco" or "yolo", for a folder that holds several.
        default_splits: without `split`, the first of these that exists is read, or else everything.
    """
    path = Path(path).absolute()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file() and path.suffix.lower() == ".json":
        folder = Folder(path.parent)
        folder = folder if folder.images else Folder(path.parent.parent)
        form, files, default_splits = "coco", [path], ()
    elif path.is_dir() or yolo.is_names_file(path):
        folder = Folder(path if path.is_dir() else path.parent)
        form, files = _choose_format(folder, labels if path.is_dir() else "yolo")
    else:
        raise InputError(f"{path} is not a folder, a COCO JSON file or a YOLO YAML file")

    if split == "all":
        split, default_splits = None, ()
    known = "train", "trainval", "val", "test"
    splits = [name for name in known if _choose_split(folder, form, files, [name])[0]]
    chosen, files, listed = _choose_split(folder, form, files, [split] if split else default_splits)
    if split and not chosen:
        raise InputError(
            f"{path} has no split {split!r}: no list, folder or JSON file has that name"
        )
    annotations, ids = _read(folder, form, files)
    pairs = _pair(folder, form, annotations, listed)
    names = sorted(ids, key=ids.__getitem__)
    labels_by_name = {name: label for label, name in enumerate(names, 1)}
    progress = tqdm(pairs.items(), "Checking images", leave=False, disable=None)
    images, skipped = [], []
    for image, annotation in progress:
        try:
            images.append(label_image(image, annotation, labels_by_name))
        except InputError as error:
            skipped.append(SkippedFile(image, str(error).removeprefix(f"{image}: ")))
    if len(skipped) * 10 > len(pairs):
        raise InputError("over a tenth of the files are bad:\n" + "\n".join(map(str, skipped)))
    origin = f"{LABEL_FORMATS[form]} labels, {f'split {chosen}' if chosen else 'all images'}"
    if not any(len(image.boxes) for image in images):
        raise InputError(f"{path} has no boxes ({origin})")
    return Dataset(images, names, [ids[name] for name in names], origin, chosen, splits, skipped)
