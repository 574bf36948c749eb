"""Recognises a folder of labelled photos, and reads one split of it."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rcnn_ops.choices import LABEL_FORMATS
from rcnn_ops.data import coco, pairing, splits, ultralytics, voc, yolo
from rcnn_ops.data.dataset import Dataset, check_all, number_classes
from rcnn_ops.data.folder import SPLITS, Folder, first_bytes, split_name
from rcnn_ops.data.labels import Annotation, plain
from rcnn_ops.errors import InputError


@dataclass
class _Labels:
    """What the label files say, before a split is chosen."""

    form: str
    folder: Folder
    annotations: list[Annotation]
    classes: dict[Path | None, list[tuple[str, int]]]
    """Names and ids, by the COCO file that gives them, or under None if they hold for all files."""
    declared: dict[str, list[Path]] = field(default_factory=dict)
    """Each split's folders and lists, if a YAML file gives them."""
    unread: list[Path] = field(default_factory=list)
    """The COCO files of other splits."""
    notes: list[str] = field(default_factory=list)


def _choose_format(folder: Folder, wanted: str | None) -> tuple[str, list[Path]]:
    def is_voc(path: Path) -> bool:
        return (
            b"annotation" in (start := first_bytes(path).lower()) and b"<annotations" not in start
        )

    files = {
        "voc": [p for p in folder.with_suffix(".xml") if folder.stem_of(p.stem) or is_voc(p)],
        "coco": coco.label_files(folder),
        "yolo": yolo.label_files(folder),
    }
    # Captions and metadata are called after images too, so they count only if nothing else does.
    tests: dict[str, Callable[[Path], bool]] = {
        "voc": is_voc,
        "coco": Path.exists,
        "yolo": yolo.has_rows,
    }
    found = [form for form in files if any(map(tests[form], files[form]))]
    found = found or [form for form in files if files[form]]
    if form := wanted or (found[0] if len(found) == 1 else None):
        if not files.get(form):
            raise InputError(f"{folder.root} holds no {LABEL_FORMATS.get(form, form)} labels")
        return form, files[form]
    if not found:
        raise InputError(f"{folder.root} holds no Pascal VOC XML, COCO JSON or YOLO text labels")
    examples = " and ".join(f"{LABEL_FORMATS[form]} ({files[form][0]})" for form in found)
    raise InputError(
        f"{folder.root} holds {examples} labels; choose with --labels {'|'.join(found)}"
    )


def _read_coco(folder: Folder, files: list[Path], wanted: Sequence[str]) -> _Labels:
    """A file can be huge, so those of other splits are not parsed."""
    needed = [path for path in files if folder.split_of(path) in wanted]
    if wanted and wanted[0] not in SPLITS:
        named = splits.called(folder, [path.with_suffix("") for path in files], wanted[0])
        needed = [path for path in files if path.with_suffix("") in named]
    read = {path: coco.read_coco(path) for path in needed or files}
    annotations = [one for own, _ in read.values() for one in own]
    return _Labels(
        "coco",
        folder,
        pairing.with_images(folder, annotations, lists=True),
        {path: classes for path, (_, classes) in read.items()},
        unread=[path for path in files if path not in read],
    )


def _read_one_file_each(form: str, folder: Folder, annotations: list[Annotation]) -> _Labels:
    paired = pairing.with_images(folder, annotations, lists=False)
    annotations = pairing.without_stale(paired)
    stale = {one.source.parent for one in paired} - {one.source.parent for one in annotations}
    notes = [f"Not read: {home}, whose images have other labels" for home in sorted(stale)]
    annotations += pairing.images_without_objects(folder, annotations, whole_tree=form == "yolo")
    return _Labels(form, folder, annotations, {}, notes=notes)


def _read_voc(folder: Folder, files: list[Path]) -> _Labels:
    labels = _read_one_file_each("voc", folder, [voc.read_voc(path) for path in files])
    used = Counter(label.name for one in labels.annotations for label in one.labels)
    labels.classes[None] = [(name, 0) for name, _ in used.most_common()]
    return labels


def _read_yolo(config: ultralytics.Config, folder: Folder) -> _Labels:
    if is_declared := bool(config.existing()):
        folder = Folder(*config.roots())
    annotations = [yolo.read_yolo(path, config) for path in yolo.label_files(folder)]
    labels = _read_one_file_each("yolo", folder, annotations)
    unnamed = {label.name for one in annotations for label in one.labels if not config.names}
    names = config.names | {int(name): name for name in unnamed}
    labels.classes[None] = [(name, index + 1) for index, name in sorted(names.items())]
    if is_declared:
        labels.declared = config.splits
    elif config.splits:
        labels.notes.append(f"No path in {config.path} exists, so the folders give the splits")
    return labels


def _read_labels(path: Path, form: str | None, wanted: Sequence[str]) -> _Labels:
    if path.is_dir():
        folder = Folder(path)
        form, files = _choose_format(folder, form)
        if form == "coco":
            return _read_coco(folder, files, wanted)
        if form == "voc":
            return _read_voc(folder, files)
        return _read_yolo(yolo.find_config(folder), folder)
    if path.suffix.lower() == ".json":
        folder = Folder(path.parent)
        is_apart = not folder.images or plain(path.parent.name) == "annotations"
        return _read_coco(Folder(path.parent.parent) if is_apart else folder, [path], ())
    if path.suffix.lower() not in ultralytics.SUFFIXES:
        raise InputError(f"{path} is not a folder, a COCO JSON file or a YOLO YAML file")
    config = ultralytics.read_config(path)
    if config.splits and not config.existing():
        raise InputError(f"{path}: {next(iter(config.splits.values()))[0]} does not exist")
    return _read_yolo(config, Folder(*config.roots() or [path.parent]))


def _left_out(labels: _Labels, known: list[Annotation], split: str | None) -> list[str]:
    """Says which photos are in no split, or have no labels."""
    folder, taken = labels.folder, {one.image for one in known}
    counts = Counter(image.parent for image in folder.images if image not in taken)
    if labels.unread:  # photos elsewhere may be theirs
        counts = Counter({h: n for h, n in counts.items() if split and folder.split_of(h) == split})
    shown = [f"{count:,} in {home}" for home, count in counts.most_common(5)]
    if len(counts) > len(shown):
        shown.append(f"and those in {len(counts) - len(shown):,} more folders")
    return [f"Photos left out, having no labels or no split: {', '.join(shown)}"] * bool(shown)


def read_dataset(
    path: str | Path,
    split: str | None = None,
    labels: str | None = None,
    default_splits: Sequence[str] = (),
) -> Dataset:
    """Reads the labels and decodes every image once, so that a bad file shows now and not later.

    Args:
        path: a folder, an ultralytics YAML file, or a COCO JSON file.
        split: a YAML file's key, or the name of a COCO file, a list of images or a folder; "all"
            takes every image.
        labels: "voc", "coco" or "yolo", for a folder that holds several.
        default_splits: without `split`, the first of these that has labels is read, or else
            everything.

    Raises:
        InputError: if the layout is ambiguous, or over a tenth of the files are bad. Fewer are
            left out, and listed in the result's `skipped_files`.

    Example:
        >>> dataset = read_dataset("DATA")
        >>> len(dataset.images), dataset.class_names, dataset.images[0].boxes.shape
        (20, ['cat', 'dog'], (2, 4))
    """
    path = Path(os.path.abspath(path))
    if not path.exists():
        raise InputError(f"{path} does not exist")
    is_coco_file = path.is_file() and path.suffix.lower() == ".json"
    wanted = [split_name(name) for name in ([split] if split else default_splits)]
    if wanted == ["all"] or (is_coco_file and not split):
        split, wanted = None, []
    found = _read_labels(path, labels, wanted)
    folder = found.folder
    unread = {folder.split_of(file) for file in found.unread}
    by_split, everything = splits.find_splits(folder, found.annotations, found.declared, unread)

    for name in wanted:
        missing = [entry for entry in found.declared.get(name, []) if not entry.exists()]
        # Roboflow's YAML names a test split even if there is none.
        if missing and (split or name != "test" or name in by_split):
            raise InputError(f"{path}: {missing[0]}, of the split {name}, does not exist")
        if name in by_split:
            break
    names = unread.union(by_split)
    if is_coco_file:
        names = {folder.split_of(path)}
    elif not found.unread and all(len(own) >= len(everything) for own in by_split.values()):
        names = set()  # a split that holds everything leaves nothing to score on
    for name in wanted:
        if name not in by_split and (split or name not in SPLITS):
            by_split[name] = splits.other_split(folder, found.annotations, name)
    chosen = next((name for name in wanted if by_split.get(name)), None)
    if split and not chosen:
        raise InputError(
            f"{path} has no split {split!r}: no labelled list, folder or JSON file has that name"
        )
    if not chosen and found.unread:  # the files that were read have no labels
        return read_dataset(path, "all", labels)

    annotations = pairing.one_for_each_image(by_split[chosen] if chosen else everything)
    sources = {None, *(one.source for one in annotations)}
    classes = [pair for source, own in found.classes.items() if source in sources for pair in own]
    origin = f"{LABEL_FORMATS[found.form]} labels, {f'split {chosen}' if chosen else 'all images'}"
    dataset = Dataset([], [], [], origin, chosen, [name for name in SPLITS if name in names])
    known = [one for own in by_split.values() for one in own] if chosen else everything
    dataset.notes = found.notes + _left_out(found, known, chosen)
    check_all(dataset, annotations, number_classes(dataset, classes, found.form == "voc"))
    if not any(len(image.boxes) for image in dataset.images):
        raise InputError(f"{path} has no boxes ({origin})")
    return dataset
