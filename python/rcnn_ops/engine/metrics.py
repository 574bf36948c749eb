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


def coco_rows(found: Found) -> list[tuple[list[float], int, float]]:
    """Each detection's `[x, y, width, height]`, label and score."""
    boxes = box_convert(found["boxes"].double(), "xyxy", "xywh").tolist()
    return list(zip(boxes, found["labels"].tolist(), found["scores"].tolist(), strict=True))


def coco_ap(
    images: Sequence[LabelledImage], detections: Sequence[Found], classes: int
) -> tuple[dict[str, Any], dict[int, float]]:
    """The summary, in which None marks a size without objects, and AP by label."""
    truths: list[dict[str, Any]] = []
    results: list[dict[str, Any]] = []
    for index, (image, found) in enumerate(zip(images, detections, strict=True), 1):
        boxes = box_convert(torch.from_numpy(image.boxes).double(), "xyxy", "xywh").tolist()
        # An area outside every range makes a box ignored without making it a crowd.
        areas = np.where(image.difficult, -1, image.areas).tolist()
        for box, label, area, crowd in zip(
            boxes, image.labels.tolist(), areas, image.crowd.tolist(), strict=True
        ):
            truths.append(
                {
                    "id": len(truths) + 1,
                    "image_id": index,
                    "category_id": label,
                    "bbox": box,
                    "area": area,
                    "iscrowd": int(crowd),
                }
            )
        for box, label, score in coco_rows(found):
            results.append(
                {
                    "id": len(results) + 1,
                    "image_id": index,
                    "category_id": label,
                    "bbox": box,
                    "area": box[2] * box[3],
                    "score": score,
                }
            )
    frame = {
        "images": [{"id": index + 1} for index in range(len(images))],
        "categories": [{"id": label + 1} for label in range(classes)],
    }
    truth, found_set = (
        COCO(frame | {"annotations": rows}, print_function=lambda *_: None)
        for rows in (truths, results)
    )
    evaluator = COCOeval_faster(truth, found_set, "bbox", print_function=lambda *_: None)
    evaluator.run()
    names = "AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"
    summary = {
        name: float(x) if x >= 0 else None for name, x in zip(names, evaluator.stats, strict=False)
    }
    by_class = evaluator.eval["precision"][..., 0, -1].mean((0, 1))
    return summary, {index + 1: float(x) for index, x in enumerate(by_class) if x >= 0}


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


def voc_curves(
    images: Sequence[LabelledImage], detections: Sequence[Found], iou_threshold: float = 0.5
) -> dict[int, Curve]:
    """By label, for those that have objects. As in the devkit, both end pixels count to a box."""
    inclusive = torch.tensor([0, 0, 1, 1])
    outcomes: list[tuple[int, float, bool]] = []
    for image, found in zip(images, detections, strict=True):
        overlaps = box_iou(found["boxes"] + inclusive, torch.from_numpy(image.boxes) + inclusive)
        overlaps = overlaps.where(found["labels"][:, None] == torch.from_numpy(image.labels), -1)
        best, nearest = (x.tolist() for x in torch.constant_pad_nd(overlaps, (0, 1), -1).max(1))
        ignored, taken = image.ignored, set()
        labels, scores = found["labels"].tolist(), found["scores"].tolist()
        for i in found["scores"].argsort(descending=True, stable=True).tolist():
            hits = best[i] >= np.float32(iou_threshold)
            if not (hits and ignored[nearest[i]]):
                outcomes.append((labels[i], scores[i], bool(hits) and nearest[i] not in taken))
                taken |= {nearest[i]} if hits else set()
    table = np.array(outcomes, float).reshape(-1, 3)
    table = table[np.argsort(-table[:, 1], kind="stable")]
    wanted = np.concatenate([image.labels[~image.ignored] for image in images])
    curves = {}
    for label, count in zip(*np.unique(wanted, return_counts=True), strict=True):
        right = table[table[:, 0] == label, 2].cumsum()
        curves[int(label)] = Curve(right / count, right / np.arange(1, len(right) + 1))
    return curves
