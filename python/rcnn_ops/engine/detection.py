"""Runs a detector on photos and videos, and writes annotated copies and the results."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from rcnn_ops.data import read_image, videos
from rcnn_ops.engine import checkpoint, metrics, storage
from rcnn_ops.engine.detection_files import copy_paths, find_inputs, numbered_folders
from rcnn_ops.engine.image_ids import ImageId, ids_of_files
from rcnn_ops.engine.interrupts import terminating_as_interrupt
from rcnn_ops.engine.pictures import draw_detections
from rcnn_ops.engine.prediction import all_detections, check_threshold, is_at_limit
from rcnn_ops.engine.text import escaped
from rcnn_ops.errors import InputError
from rcnn_ops.files import Dispensable, written_atomically
from rcnn_ops.models import Detector
from rcnn_ops.models.preparation import rows_of

logger = logging.getLogger(__name__)

Rows = list[dict[str, Any]]

RESULTS = "detections.json"
DEFAULT_OUT = "rcnn-ops-detect"


class _Journal:
    """A hidden file that marks `out` as one job's, with a line of results for each photo done."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writing = Dispensable("a record from which to resume")

    @staticmethod
    def name_for(model: Detector, paths: list[Path], threshold: float) -> str:
        description = checkpoint.describe(model.kind, model.config)
        job = hashlib.sha256(
            json.dumps([description, model.precision, threshold, [*map(str, paths)]]).encode()
        )
        for tensor in model.state_dict().values():
            job.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes())
        return f".unfinished-{job.hexdigest()[:16]}.jsonl"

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


def _rows(model: Detector, found: dict[str, Tensor], image_id: ImageId, path: Path) -> Rows:
    return [
        {
            "image_id": image_id,
            "category_id": model.config.category_ids[label - 1],
            "bbox": [round(value, 2) for value in box],
            "score": round(score, 5),
            "file_name": str(path),
            "category_name": model.config.class_names[label - 1],
        }
        for box, label, score in metrics.coco_rows(found)
    ]


def _warn_of_limit(model: Detector, path: Path) -> None:
    logger.warning(
        "%s may hold more than the %d objects found; see --max-detections",
        escaped(str(path)),
        model.config.max_detections,
    )


def _detect_in_photo(
    model: Detector, path: Path, image_id: ImageId, copy: Path, threshold: float, rows: Rows
) -> None:
    pixels = read_image(path)
    found = all_detections(model, pixels)
    if is_at_limit(model, found, threshold):
        _warn_of_limit(model, path)
    with written_atomically(copy) as temporary:
        draw_detections(pixels, found, model.config.class_names, threshold).save(
            temporary, quality=90
        )
    rows += _rows(model, found, image_id, path)


def _detect_in_video(
    model: Detector, path: Path, image_id: ImageId, copy: Path, threshold: float, rows: Rows
) -> None:
    """Adds to `rows` frame by frame. Low scores are left out: an hour has 100,000 frames."""
    was_at_limit = False
    with videos.Video(path) as video, videos.written_video(copy, video.rate) as add_frame:
        frames = tqdm(video, "Frames", video.stated_length or None, leave=False, disable=None)
        for frame, pixels in enumerate(frames):
            found = all_detections(model, pixels)
            was_at_limit |= is_at_limit(model, found, threshold)
            found = rows_of(found, found["scores"] >= threshold)
            add_frame(draw_detections(pixels, found, model.config.class_names, threshold))
            rows += [x | {"frame": frame} for x in _rows(model, found, f"{image_id}:{frame}", path)]
    if was_at_limit:
        _warn_of_limit(model, path)


def detect(
    model: Detector,
    images: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    threshold: float = 0.5,
) -> Rows:
    """Writes an annotated copy of each photo and video, and all results to detections.json.

    If it is stopped, it writes the results so far, and the same call goes on from there.

    Args:
        model: as from `load` or `train`.
        images: files, or folders to search. Those that cannot be read are named and skipped.
        out: the folder to write to; by default a new one here.
        threshold: the least score that is drawn. A photo's results hold every detection.

    Returns:
        COCO-format results, each with its `file_name` and `category_name` too. `image_id` is the
        file's number if its stem is one, or else that stem; files that would share an id get their
        paths. A video's have a `frame`, from 0, which also ends their id. Boxes are for the image
        after its EXIF rotation.

    Example:
        >>> rows = engine.detect(engine.load("RUN"), "DATA/1.png", "FOUND")
        >>> rows[0]["image_id"], sorted(path.name for path in Path("FOUND").iterdir())
        (1, ['1.png', 'detections.json'])
    """
    check_threshold(threshold)
    given = [images] if isinstance(images, (str, Path)) else images
    folders = [Path(out)] if out else numbered_folders(DEFAULT_OUT)
    paths = find_inputs([Path(one) for one in given], folders)
    name = _Journal.name_for(model, paths, threshold)
    out = next((folder for folder in folders if (folder / name).exists()), folders[-1])
    pictures, journal = copy_paths(paths, out), _Journal(out / name)
    if not journal.path.exists():
        for path in (*pictures, out / RESULTS):
            if path.exists():
                raise InputError(f"{path} exists; choose another --out, or delete it")
        out.mkdir(parents=True, exist_ok=True)
        for stale in out.glob(".unfinished-*.jsonl"):  # or that job could replace this one's files
            stale.unlink()
        journal.path.touch()

    done, finished = journal.read(), 0
    results: Rows = []
    work = zip(paths, ids_of_files(paths), pictures, strict=True)
    try:
        with terminating_as_interrupt():
            for path, image_id, picture in tqdm(
                work, "Detecting", len(paths), leave=False, disable=None
            ):
                stamp, start = journal.stamp(path), len(results)
                if stamp in done and picture.exists():
                    results += done[stamp]
                else:
                    detect_in = _detect_in_video if videos.is_video(path) else _detect_in_photo
                    detect_in(model, path, image_id, picture, threshold, results)
                    journal.add(stamp, results[start:])
                finished += 1
    except BaseException:
        with Dispensable(RESULTS):
            if finished or results:
                storage.write_json_rows(out / RESULTS, results)
                logger.warning(
                    "%s has the results of %d files of %d; repeat the command for the rest",
                    out / RESULTS,
                    finished,
                    len(paths),
                )
        raise
    storage.write_json_rows(out / RESULTS, results)
    journal.path.unlink()
    logger.info(
        "The pictures and %s, with %s results, are in %s",
        RESULTS,
        f"{len(results):,}",
        escaped(str(out)),
    )
    return results
