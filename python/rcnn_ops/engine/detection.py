"""Runs a detector on photos, and writes pictures and results."""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from rcnn_ops.data import find_photos, read_image
from rcnn_ops.engine import checkpoint, metrics, plots, storage
from rcnn_ops.engine.image_ids import ImageId, ids_of_files
from rcnn_ops.engine.interrupts import terminating_as_interrupt
from rcnn_ops.engine.text import plain, report_skipped
from rcnn_ops.errors import InputError
from rcnn_ops.files import Dispensable, written_atomically
from rcnn_ops.models import Detector

logger = logging.getLogger(__name__)

Rows = list[dict[str, Any]]

RESULTS = "detections.json"
_LONGEST_NAME = 255  # bytes, on Linux's file systems


def _find_images(paths: Sequence[Path], out: Path) -> list[Path]:
    images, skipped = [], []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        photos, unread = find_photos(path)
        if path.resolve() in out.resolve().parents:  # what is in `out` are pictures, not photos
            inside = path / out.resolve().relative_to(path.resolve())
            photos = [photo for photo in photos if inside not in photo.parents]
        if not photos and not unread:
            raise InputError(f"{path} holds no images")
        images += photos
        skipped += unread
    if not images:
        raise InputError("no photo can be read: " + "; ".join(plain(str(one)) for one in skipped))
    report_skipped(skipped)
    return list(dict.fromkeys(images))


def _picture_paths(images: list[Path], out: Path) -> list[Path]:
    """A different file for each image, even if their names are the same."""
    pictures: dict[str, Path] = {}
    for index, image in enumerate(images, 1):
        ending = ".jpg" if image.suffix.lower() in (".jpg", ".jpeg") else ".png"
        while True:
            stem = image.stem
            while len(os.fsencode(stem + ending)) > _LONGEST_NAME:
                stem = stem[:-1]
            name = stem + ending
            if name.casefold() not in pictures:  # some file systems ignore the case
                break
            ending = f"-{index}{ending}"
        pictures[name.casefold()] = out / name
    return list(pictures.values())


class _Journal:
    """A hidden file that marks `out` as one job's, with a line of results for each photo done."""

    def __init__(self, out: Path, model: Detector, paths: list[Path], threshold: float) -> None:
        description = checkpoint.describe(model.kind, model.config)
        job = hashlib.sha256(
            json.dumps([description, model.precision, threshold, [*map(str, paths)]]).encode()
        )
        for tensor in model.state_dict().values():
            job.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes())
        self.path = out / f".unfinished-{job.hexdigest()[:16]}.jsonl"
        self._writing = Dispensable("a record from which to resume")

    def read(self) -> dict[str, Rows]:
        """By the photos' `stamp`."""
        done = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else []:
            with contextlib.suppress(ValueError, TypeError):  # a kill may cut a line
                stamp, rows = json.loads(line)
                done[stamp] = rows
        return done

    def add(self, stamp: str, rows: Rows) -> None:
        with self._writing, self.path.open("a") as file:
            file.write("\n" + json.dumps([stamp, rows]))

    @staticmethod
    def stamp(photo: Path) -> str:
        """Changes when the photo does."""
        status = photo.stat()
        return f"{photo} {status.st_size} {status.st_mtime_ns}"


def _detect_one(
    model: Detector, path: Path, image_id: ImageId, picture: Path, threshold: float
) -> Rows:
    config, pixels = model.config, read_image(path)
    (found,) = model.eval()([pixels])
    if (found["scores"] >= threshold).sum() >= config.max_detections:
        logger.warning(
            "%s may hold more than the %d objects found; see --max-detections",
            plain(str(path)),
            config.max_detections,
        )
    drawn = plots.draw_detections(pixels, found, config.class_names, threshold)
    with written_atomically(picture) as temporary:
        drawn.save(temporary, quality=90)
    return [
        {
            "image_id": image_id,
            "category_id": config.category_ids[label - 1],
            "bbox": [round(value, 2) for value in box],
            "score": round(score, 5),
            "file_name": str(path),
            "category_name": config.class_names[label - 1],
        }
        for box, label, score in metrics.coco_rows(found)
    ]


@torch.no_grad()
def detect(
    model: Detector,
    images: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    threshold: float = 0.5,
) -> Rows:
    """Writes an annotated picture of each image, and all results to detections.json, in `out`.

    If it is stopped, it writes the results so far, and the same call goes on from there.

    Args:
        images: files, or folders to search. Those that cannot be read are named and skipped.
        threshold: the least score that is drawn. The results hold every detection.

    Returns:
        COCO-format results, each with its `file_name` and `category_name` too. `image_id` is the
        file's number if its stem is one, or else that stem; files that would share an id get their
        paths. Boxes are for the image after its EXIF rotation.
    """
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold is {threshold}, expected from 0 to 1")
    out, given = Path(out), [images] if isinstance(images, (str, Path)) else images
    paths = _find_images([Path(one) for one in given], out)
    pictures, journal = _picture_paths(paths, out), _Journal(out, model, paths, threshold)
    if not journal.path.exists():
        for path in (*pictures, out / RESULTS):
            if path.exists():
                raise InputError(f"{path} exists; choose another --out, or delete it")
        out.mkdir(parents=True, exist_ok=True)
        for stale in out.glob(".unfinished-*.jsonl"):  # or that job could replace this one's files
            stale.unlink()
        journal.path.touch()

    done, by_photo = journal.read(), []
    work = zip(paths, ids_of_files(paths), pictures, strict=True)
    try:
        with terminating_as_interrupt():
            for path, image_id, picture in tqdm(
                work, "Detecting", len(paths), leave=False, disable=None
            ):
                stamp = journal.stamp(path)
                if stamp not in done or not picture.exists():
                    done[stamp] = _detect_one(model, path, image_id, picture, threshold)
                    journal.add(stamp, done[stamp])
                by_photo.append(done[stamp])
    except BaseException:
        with Dispensable(RESULTS):
            if by_photo:
                storage.write_json(out / RESULTS, [row for rows in by_photo for row in rows])
                logger.warning(
                    "%s has the results of %d photos of %d; repeat the command for the rest",
                    out / RESULTS,
                    len(by_photo),
                    len(paths),
                )
        raise
    results = [row for rows in by_photo for row in rows]
    storage.write_json(out / RESULTS, results)
    journal.path.unlink()
    return results
