"""Average precision, as COCO and Pascal VOC define it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray
from torch import Tensor

from rcnn_ops.data import LabelledImage
from rcnn_ops.ops.box_iou import box_iou
from rcnn_ops.ops.boxes import box_convert

Found = dict[str, Tensor]
"""One image's `boxes`, `labels` and `scores`."""
Table = dict[str, NDArray[Any]]

LEAST_IOU = 0.5
WRONG, UNCOUNTED = -1, -2
"""A detection of no object or of one already found; and one of a difficult object or a crowd."""


def coco_rows(found: Found) -> list[tuple[list[float], int, float]]:
    """Each detection's `[x, y, width, height]`, label and score."""
    boxes = box_convert(found["boxes"].double(), "xyxy", "xywh").tolist()
    return list(zip(boxes, found["labels"].tolist(), found["scores"].tolist(), strict=True))


def _by_label(columns: dict[str, list[Any]]) -> dict[int, Table]:
    """Joins each column's pieces, one per image, and parts the rows by their "label"."""
    table = {name: np.concatenate(pieces) for name, pieces in columns.items()}
    order = np.argsort(table["label"], kind="stable")
    labels, starts = np.unique(table["label"][order], return_index=True)
    return {
        int(label): {name: column[rows] for name, column in table.items()}
        for label, rows in zip(labels, np.split(order, starts[1:]), strict=False)
    }


def _coco_set(table: Table | None, image_ids: list[int]) -> COCO:
    """One class's boxes as COCO annotations."""
    rows = []
    if table is not None:
        corners = torch.from_numpy(table["bbox"]).double()
        columns = table | {"bbox": box_convert(corners, "xyxy", "xywh").numpy()}
        columns.setdefault("area", columns["bbox"][:, 2:].prod(1))
        for number, values in enumerate(zip(*(x.tolist() for x in columns.values()), strict=True)):
            rows.append(dict(zip(columns, values, strict=True), id=number + 1, category_id=1))
    images = [{"id": image_id} for image_id in image_ids]
    document = {"images": images, "categories": [{"id": 1}], "annotations": rows}
    return COCO(document, print_function=lambda *_: None)


def _coco_precision(truths: Table, results: Table | None) -> NDArray[np.float64]:
    """One class's mean precision `[IoU thresholds, sizes]`; -1 for a size without objects."""
    found_in = truths["image_id"][:0] if results is None else results["image_id"]
    image_ids = np.union1d(truths["image_id"], found_in).tolist()
    truth, found = _coco_set(truths, image_ids), _coco_set(results, image_ids)
    evaluator = COCOeval_faster(truth, found, "bbox", print_function=lambda *_: None)
    evaluator.params.maxDets = [max(len(found_in), 1)]  # the detector has applied its own limit
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][:, :, 0, :, 0].mean(1)


def coco_ap(
    images: Sequence[LabelledImage], detections: Sequence[Found]
) -> tuple[dict[str, Any], dict[int, float]]:
    """The summary, in which None marks a size without objects, and AP by label.

    Each class is scored alone, on the images that have its boxes: the library takes memory for
    every pair of an image and a class.
    """
    truths = _by_label(
        {
            "image_id": [np.full(len(image.boxes), i) for i, image in enumerate(images, 1)],
            "label": [image.labels for image in images],
            "bbox": [image.boxes for image in images],
            # An area outside every range makes a box ignored without making it a crowd.
            "area": [np.where(image.difficult, -1, image.areas) for image in images],
            "iscrowd": [image.crowd.astype(int) for image in images],
        }
    )
    results = _by_label(
        {
            "image_id": [np.full(len(found["boxes"]), i) for i, found in enumerate(detections, 1)],
            "label": [found["labels"].numpy() for found in detections],
            "bbox": [found["boxes"].detach().numpy() for found in detections],
            "score": [found["scores"].detach().numpy() for found in detections],
        }
    )
    precisions = {label: _coco_precision(own, results.get(label)) for label, own in truths.items()}

    def mean(thresholds: int | slice, size: int) -> float | None:
        values = np.array([own[thresholds, size] for own in precisions.values()])
        return float(values[values >= 0].mean()) if (values >= 0).any() else None

    every = slice(None)  # of the thresholds 0.5, 0.55 and so on
    summary = {"AP": mean(every, 0), "AP50": mean(0, 0), "AP75": mean(5, 0)}
    for size, name in enumerate(("AP_small", "AP_medium", "AP_large"), 1):
        summary[name] = mean(every, size)
    by_label = {label: float(own[:, 0].mean()) for label, own in precisions.items()}
    return summary, {label: value for label, value in by_label.items() if value >= 0}


class Curve(NamedTuple):
    recall: NDArray[np.float64]
    precision: NDArray[np.float64]

    def all_point(self) -> float:
        """The area under the curve's upper envelope, as from VOC 2010 on."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(np.diff(self.recall, prepend=0) @ envelope)

    def eleven_point(self) -> float:
        """As in VOC 2007."""
        return float(
            np.mean([self.precision[self.recall >= i / 10].max(initial=0) for i in range(11)])
        )


def voc_overlaps(boxes: Tensor, truths: Tensor) -> Tensor:
    """As in the devkit, both end pixels count to a box."""
    inclusive = torch.tensor([0, 0, 1, 1])
    return box_iou(boxes + inclusive, truths + inclusive)


def match(
    image: LabelledImage, found: Found, iou_threshold: float = LEAST_IOU
) -> NDArray[np.int64]:
    """By VOC's rule, the index of each detection's object, or `WRONG` or `UNCOUNTED`."""
    overlaps = voc_overlaps(found["boxes"], torch.from_numpy(image.boxes))
    overlaps = overlaps.where(found["labels"][:, None] == torch.from_numpy(image.labels), -1)
    best, nearest = (x.tolist() for x in torch.constant_pad_nd(overlaps, (0, 1), -1).max(1))
    matches, ignored, taken = np.full(len(best), WRONG), image.ignored, set()
    for i in found["scores"].argsort(descending=True, stable=True).tolist():
        if best[i] >= np.float32(iou_threshold):
            if ignored[nearest[i]]:
                matches[i] = UNCOUNTED
            elif nearest[i] not in taken:
                matches[i] = nearest[i]
                taken.add(nearest[i])
    return matches


def voc_curves(
    images: Sequence[LabelledImage], detections: Sequence[Found], iou_threshold: float = LEAST_IOU
) -> dict[int, Curve]:
    """By label, for those that have objects."""
    columns: dict[str, list[Any]] = {"label": [], "score": [], "is_right": []}
    for image, found in zip(images, detections, strict=True):
        matches = match(image, found, iou_threshold)
        counted = matches != UNCOUNTED
        columns["label"].append(found["labels"].numpy()[counted])
        columns["score"].append(found["scores"].detach().numpy()[counted])
        columns["is_right"].append(matches[counted] >= 0)
    outcomes = _by_label(columns)
    wanted = np.concatenate([image.labels[~image.ignored] for image in images])
    curves = {}
    for label, count in zip(*np.unique(wanted, return_counts=True), strict=True):
        right = np.zeros(0)
        if own := outcomes.get(int(label)):
            right = own["is_right"][np.argsort(-own["score"], kind="stable")].cumsum()
        curves[int(label)] = Curve(right / count, right / np.arange(1, len(right) + 1))
    return curves
