"""Runs a detector on photos, and writes pictures and results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from rcnn_ops.data import read_image
from rcnn_ops.data.folder import list_files
from rcnn_ops.data.images import SUFFIXES, check_image
from rcnn_ops.engine import metrics, plots, storage
from rcnn_ops.errors import InputError
from rcnn_ops.files import written_atomically
from rcnn_ops.models import Detector

RESULTS = "detections.json"


def _find_images(paths: Sequence[Path]) -> list[Path]:
    images = []
    for path in paths:
        inside = [file for file in list_files(path) if file.suffix.lower() in SUFFIXES]
        if path.is_dir() and not inside:
            raise InputError(f"{path} holds no images")
        images += inside or [path]
    return list(dict.fromkeys(images))


def _picture_paths(images: list[Path], out: Path) -> list[Path]:
    """A different, new file for each image, even if their names are the same."""
    pictures: dict[Path, None] = {}
    for index, image in enumerate(images, 1):
        suffix = ".jpg" if image.suffix.lower() in (".jpg", ".jpeg") else ".png"
        picture = out / (image.stem + suffix)
        while picture in pictures:
            picture = picture.with_stem(f"{picture.stem}-{index}")
        pictures[picture] = None
    for path in (*pictures, out / RESULTS):
        if path.exists():
            raise InputError(f"{path} exists; choose another --out, or delete it")
    return list(pictures)


@torch.no_grad()
def detect(
    model: Detector,
    images: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    threshold: float = 0.5,
) -> list[dict[str, Any]]:
    """Writes an annotated picture of each image, and all results to detections.json, in `out`.

    Args:
        images: files, or folders to search.
        threshold: the least score that is drawn. The results hold every detection.

    Returns:
        COCO-format results, each with its `file_name` and `category_name` too. Images are numbered
        from 1, and boxes are for the image after its EXIF rotation.
    """
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold is {threshold}, expected from 0 to 1")
    out, config = Path(out), model.config
    paths = _find_images(
        [Path(one) for one in ([images] if isinstance(images, (str, Path)) else images)]
    )
    pictures = _picture_paths(paths, out)
    for path in tqdm(paths, "Checking images", leave=False, disable=None):
        check_image(path)
    results = []
    for index, path in enumerate(tqdm(paths, "Detecting", leave=False, disable=None)):
        pixels = read_image(path)
        (found,) = model.eval()([pixels])
        with written_atomically(pictures[index]) as temporary:
            plots.draw_detections(pixels, found, config.class_names, threshold).save(
                temporary, quality=90
            )
        results += [
            {
                "image_id": index + 1,
                "category_id": config.category_ids[label - 1],
                "bbox": [round(value, 2) for value in box],
                "score": round(score, 5),
                "file_name": str(path),
                "category_name": config.class_names[label - 1],
            }
            for box, label, score in metrics.coco_rows(found)
        ]
    storage.write_json(out / RESULTS, results)
    return results
