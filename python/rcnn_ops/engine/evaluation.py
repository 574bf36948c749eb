"""Scores a detector on labelled photos."""

import dataclasses
import logging
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from tqdm import tqdm

from rcnn_ops.data import Dataset, LabelledImage, read_dataset
from rcnn_ops.data.examples import load_example
from rcnn_ops.engine import classes, metrics, storage, unseen
from rcnn_ops.engine.image_ids import ids_of_dataset
from rcnn_ops.engine.prediction import all_detections
from rcnn_ops.engine.report import Report
from rcnn_ops.engine.text import report_dataset
from rcnn_ops.errors import InputError
from rcnn_ops.files import is_taken
from rcnn_ops.models import Detector
from rcnn_ops.models.preparation import rows_of

logger = logging.getLogger(__name__)


def detections_in(model: Detector, image: LabelledImage) -> metrics.Found:
    pixels, _, proposals = load_example(image, model.search_boxes, model.config.tile_size)
    return all_detections(model, pixels, proposals if model.uses_selective_search else None)


def score(
    dataset: Dataset, detections: list[metrics.Found]
) -> tuple[dict[str, Any], dict[int, metrics.Curve]]:
    """The figures of `evaluate`, and the curves by label. Detections have the dataset's labels."""
    curves = metrics.voc_curves(dataset.images, detections)
    if not curves:
        raise InputError("these images have no boxes but difficult ones or crowds to score")
    summary, ap_by_label = metrics.coco_ap(dataset.images, detections)
    by_class = {
        dataset.class_names[label - 1]: {
            "AP": ap_by_label[label],
            "VOC_all_point": curve.all_point(),
            "VOC_11_point": curve.eleven_point(),
        }
        for label, curve in curves.items()
    }
    for key in ("VOC_all_point", "VOC_11_point"):
        summary[key] = fmean(own[key] for own in by_class.values())
    return summary | {"classes": by_class}, curves


def _translation(model: Detector, dataset: Dataset) -> torch.Tensor:
    """From the model's labels to the dataset's, or to 0."""
    own_names, names = model.config.class_names, dataset.class_names
    labels = classes.translation(own_names, names)
    unknown = [names[label - 1] for label in sorted({*range(1, len(names) + 1)} - {*labels})]
    if len(unknown) == len(names):
        raise InputError(
            f"the model's classes {list(own_names)} include none of the data's, {names}"
        )
    if unknown:
        logger.warning("The model does not know %s; any objects of theirs score 0", unknown)
    return torch.from_numpy(labels)


def _images_to_score(model: Detector, dataset: Dataset, is_named: bool) -> tuple[list[bool], int]:
    """Whether each is scored, and how many of all the model was trained on."""
    seen = unseen.which_were_seen(model, dataset)
    if is_named:
        if any(seen):
            logger.warning("The model was trained on %d of these images", sum(seen))
        return [True] * len(seen), sum(seen)
    if all(seen):
        raise InputError(
            f"the model was trained on all {len(seen):,} of these images, so their score says "
            "nothing of new ones. Give it others, or pass --split all to score them anyway"
        )
    if any(seen):
        logger.info(
            "Scoring %d images, and leaving out %d that the model was trained on",
            len(seen) - sum(seen),
            sum(seen),
        )
    return [not one for one in seen], sum(seen)


def _check_results_file(path: Path) -> None:
    """Earlier results may be replaced, but not labels or anything else."""
    if not is_taken(path):
        return
    try:
        rows = storage.read_json(path)
    except InputError:
        rows = None
    if not (isinstance(rows, list) and all(isinstance(x, dict) and "score" in x for x in rows)):
        raise InputError(f"{path} exists and holds no COCO results; choose another --results")


def assess(
    model: Detector,
    data: str | Path | Dataset,
    split: str | None = None,
    labels: str | None = None,
    results: str | Path | None = None,
) -> Report:
    """All of `evaluate` but the writing."""
    if results:
        _check_results_file(Path(results))
    if isinstance(data, Dataset):
        dataset, is_named = data, bool(split or data.split)
    else:
        dataset, is_named = read_dataset(data, split, labels, ("test", "val")), bool(split)
    report_dataset(dataset)
    if results and dataset.merged_ids:
        raise InputError(
            f"the categories {dataset.merged_ids} repeat the names of others and are scored as "
            "those, which --results cannot express; give each class one id in the labels"
        )
    translation = _translation(model, dataset)
    is_scored, seen = _images_to_score(model, dataset, is_named)
    pairs = [
        (image_id, image)
        for image_id, image, chosen in zip(
            ids_of_dataset(dataset), dataset.images, is_scored, strict=True
        )
        if chosen
    ]
    if dataset.images[0].image_id is not None:  # pycocotools ranks equal scores in this order
        pairs.sort(key=lambda pair: (isinstance(pair[0], str), pair[0]))
    dataset = dataclasses.replace(dataset, images=[image for _, image in pairs])
    most, limit = max(len(image.boxes) for image in dataset.images), model.config.max_detections
    if most > limit:
        logger.warning(
            "An image has %d objects, and the model finds up to %d; see --max-detections",
            most,
            limit,
        )

    detections = []
    for image in tqdm(dataset.images, "Evaluating", leave=False, disable=None):
        found = detections_in(model, image)
        found["labels"] = translation[found["labels"]]
        detections.append(rows_of(found, found["labels"] > 0))
    scores, curves = score(dataset, detections)
    image_ids = [image_id for image_id, _ in pairs]
    scores |= {
        "images": len(pairs),
        "training_images_scored": seen if is_named else 0,
        "training_images_left_out": 0 if is_named else seen,
        "max_detections": limit,
    }
    if results:
        scores["image_ids"] = image_ids
    return Report(dataset, image_ids, detections, curves, scores)


def evaluate(
    model: Detector,
    data: str | Path | Dataset,
    *,
    split: str | None = None,
    labels: str | None = None,
    plot: str | Path | None = None,
    results: str | Path | None = None,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """COCO's `AP`, `AP50`, `AP75` and AP by size, VOC's mAP at IoU 0.5, and both by class.

    Also the `best_threshold` on scores, with its `F1`, `precision`, `recall`, `confusion` and
    `worst_images`. Classes are matched by name; one that the model lacks scores 0. The scores are
    returned even if a picture cannot be written.

    Args:
        model: as from `load` or `train`.
        data: what `read_dataset` takes, or a `Dataset`.
        split: by default "test" or "val", or else everything, less the images that the model was
            trained on. A split that is named, or "all", is scored whole.
        labels: "voc", "coco" or "yolo", for a folder that holds several.
        plot: a file for the precision-recall curves.
        results: a file for the detections in COCO's results format, with the dataset's own ids.
            The scores then list the `image_ids` that they are for.
        out: a folder for those curves, the confusion matrix and pictures of the worst images.

    Example:
        >>> scores = engine.evaluate(engine.load("RUN"), "DATA")
        >>> scores["images"], scores["training_images_left_out"], 0 <= scores["AP"] <= 1
        (2, 18, True)
    """
    report = assess(model, data, split, labels, results)
    if results:
        report.write_results(results)
    report.draw(out, plot)
    return report.scores
