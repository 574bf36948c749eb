"""The files that `detect` reads, and the names of those that it writes."""

import os
from collections.abc import Sequence
from pathlib import Path

from rcnn_ops.data import SkippedFile, find_photos, videos
from rcnn_ops.data.images import list_files
from rcnn_ops.engine.text import escaped, report_skipped
from rcnn_ops.errors import InputError

_LONGEST_NAME = 255  # bytes, on Linux's file systems


def numbered_folders(name: str) -> list[Path]:
    """`name`, `name-2` and so on, up to the first that does not exist."""
    folders = [Path(name)]
    while folders[-1].exists():
        folders.append(Path(f"{name}-{len(folders) + 1}"))
    return folders


def _readable_files(path: Path) -> tuple[list[Path], list[SkippedFile]]:
    is_one_video = path.is_file() and videos.is_video(path)
    files, skipped = ([], []) if is_one_video else find_photos(path)
    for video in [path] if is_one_video else filter(videos.is_video, list_files(path)):
        try:
            with videos.Video(video):
                files.append(video)
        except (InputError, OSError) as error:
            skipped.append(SkippedFile.of(video, error))
    return files, skipped


def find_inputs(paths: Sequence[Path], outputs: Sequence[Path]) -> list[Path]:
    """The photos and videos there. What is in `outputs` are annotated copies, and is left out."""
    inputs, skipped = [], []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        files, unread = _readable_files(path)
        inside = {
            path / out.resolve().relative_to(path.resolve())
            for out in outputs
            if path.resolve() in out.resolve().parents
        }
        files = [file for file in files if inside.isdisjoint(file.parents)]
        if not files and not unread:
            raise InputError(f"{path} holds no images")
        inputs += files
        skipped += unread
    if not inputs:
        raise InputError("no photo can be read: " + "; ".join(escaped(str(one)) for one in skipped))
    report_skipped(skipped)
    return list(dict.fromkeys(inputs))


def copy_paths(inputs: list[Path], out: Path) -> list[Path]:
    """A different file for each input, even if their names are the same."""
    copies: dict[str, Path] = {}
    for index, path in enumerate(inputs, 1):
        ending = ".jpg" if path.suffix.lower() in (".jpg", ".jpeg") else ".png"
        ending = ".mp4" if videos.is_video(path) else ending
        while True:
            stem = path.stem
            while len(os.fsencode(stem + ending)) > _LONGEST_NAME:
                stem = stem[:-1]
            name = stem + ending
            if name.casefold() not in copies:  # some file systems ignore the case
                break
            ending = f"-{index}{ending}"
        copies[name.casefold()] = out / name
    return list(copies.values())
