"""Scores a detector on labelled photos."""

import logging
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from tqdm import tqdm

from rcnn_ops.data import Dataset, LabelledImage, read_dataset
from rcnn_ops.data.examples import load_example
from rcnn_ops.engine import metrics, plots
from rcnn_ops.errors import InputError
from rcnn_ops.models import Detector

logger = logging.getLogger(__name__)


@torch.no_grad()
def _detect(model: Detector, image: LabelledImage) -> metrics.Found:
    pixels, _, proposals = load_example(image, model.search_boxes)
    (found,) = model.eval()(
        [pixels], proposals=[proposals] if model.uses_selective_search else None
    )
    return {key: value.cpu() for key, value in found.items()}


def score(
    dataset: Dataset, detections: list[metrics.Found], plot: str | Path | None = None
) -> dict[str, Any]:
    """The figures of `evaluate`, for detections that carry the dataset's labels."""
    curves = metrics.voc_curves(dataset.images, detections)
    if not curves:
        raise InputError("every box is difficult or a crowd, so there is nothing to score")
    summary, ap_by_label = metrics.coco_ap(dataset.images, detections, len(dataset.class_names))
    classes = {
        dataset.class_names[label - 1]: {
            "AP": ap_by_label[label],
            "VOC_all_point": curve.all_point(),
            "VOC_11_point": curve.eleven_point(),
        }
        for label, curve in curves.items()
    }
    for key in ("VOC_all_point", "VOC_11_point"):
        summary[key] = fmean(own[key] for own in classes.values())
    if plot:
        named = zip(classes.items(), curves.values(), strict=True)
        plots.plot_precision_recall(
            [(f"{n}: {own['VOC_all_point']:.3f}", *curve) for (n, own), curve in named], Path(plot)
        )
    return summary | {"classes": classes}


def evaluate(
    model: Detector,
    data: str | Path | Dataset,
    *,
    split: str | None = None,
    labels: str | None = None,
    plot: str | Path | None = None,
) -> dict[str, Any]:
    """COCO's `AP`, `AP50`, `AP75` and AP by size, VOC's mAP at IoU 0.5, and both by class.

    Classes are matched by name; one that the model lacks scores 0. `split` is by default "test" or
    "val". `plot` is a file for the precision-recall curves.
    """
    dataset = (
        data if isinstance(data, Dataset) else read_dataset(data, split, labels, ("test", "val"))
    )
    logger.info(dataset.summary())
    own_names, names = model.config.class_names, dataset.class_names
    unknown = [name for name in names if name not in own_names]
    if len(unknown) == len(names):
        raise InputError(
            f"the model's classes {list(own_names)} include none of the data's, {names}"
        )
    if unknown:
        logger.warning("The model does not know %s; any objects of theirs score 0", unknown)
    translation = torch.tensor(
        [0] + [names.index(name) + 1 if name in names else 0 for name in own_names]
    )
    detections = []
    for image in tqdm(dataset.images, "Evaluating", leave=False, disable=None):
        found = _detect(model, image)
        found["labels"] = translation[found["labels"]]
        detections.append({key: value[found["labels"] > 0] for key, value in found.items()})
    return score(dataset, detections, plot)
