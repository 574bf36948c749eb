import json
from pathlib import Path

import numpy as np
import pytest
import torch

import rcnn_ops
from rcnn_ops.data import LabelledImage
from rcnn_ops.engine import metrics


def corners(rows):
    return rcnn_ops.box_convert(torch.tensor(rows).float().view(-1, 4), "xywh", "xyxy")


def image(rows, labels, crowd=(), difficult=(), areas=None):
    flags = [np.isin(np.arange(len(rows)), marked) for marked in (crowd, difficult)]
    boxes = corners(rows)
    areas = rcnn_ops.box_area(boxes).numpy() if areas is None else np.array(areas)
    return LabelledImage(
        Path(), 999, 999, True, boxes.numpy(), np.array(labels, np.int64), *flags, areas
    )


def found(rows, labels, scores):
    return {
        "boxes": corners(rows),
        "labels": torch.tensor(labels).long(),
        "scores": torch.tensor(scores),
    }


A, B, FAR = [0, 0, 10, 10], [20, 0, 10, 10], [90, 90, 9, 9]


def test_hand_computed():
    truth, detections = [image([A, B], [1, 1])], [found([A, A, B], [1] * 3, [0.9, 0.8, 0.7])]
    (curve,) = metrics.voc_curves(truth, detections).values()  # right, a duplicate, right
    assert curve.all_point() == pytest.approx((1 + 2 / 3) / 2)
    assert curve.eleven_point() == pytest.approx((6 + 5 * 2 / 3) / 11)
    summary, by_label = metrics.coco_ap(truth, detections)
    assert by_label == {1: pytest.approx((51 + 50 * 2 / 3) / 101)}
    assert summary["AP_large"] is None


@pytest.mark.parametrize("kind", ["crowd", "difficult"])
@pytest.mark.parametrize("rows", [[B, A], [A]])
def test_ignored_boxes_count_neither_way(kind, rows):
    truth = [image([A, B], [1, 1], **{kind: [1]})]
    detections = [found(rows, [1] * len(rows), [0.9, 0.8][: len(rows)])]
    assert metrics.voc_curves(truth, detections)[1].all_point() == 1
    assert metrics.coco_ap(truth, detections)[0]["AP"] == pytest.approx(1)


@pytest.mark.parametrize("rows", [[], [FAR]])
def test_finding_nothing_scores_zero(rows):
    truth, detections = (
        [image([A], [1]), image([], [])],
        [found(rows, [1] * len(rows), [0.5] * len(rows))] * 2,
    )
    assert metrics.voc_curves(truth, detections)[1].eleven_point() == 0
    assert metrics.coco_ap(truth, detections)[0]["AP"] == 0


def test_cocos_sample_detections(shared_data):
    results, document = (
        json.loads(p.read_text()) for p in sorted((shared_data / "coco_fakebbox100").glob("*.json"))
    )
    truth, detections = [], []
    for number in sorted(one["id"] for one in document["images"]):
        own, theirs = (
            [row for row in rows if row["image_id"] == number]
            for rows in (document["annotations"], results)
        )
        truth.append(
            image(
                *([row[key] for row in own] for key in ("bbox", "category_id")),
                areas=[row["area"] for row in own],
            )
        )
        detections.append(
            found(*([row[key] for row in theirs] for key in ("bbox", "category_id", "score")))
        )
    summary, _ = metrics.coco_ap(truth, detections)
    assert [summary[key] for key in ("AP", "AP50", "AP75")] == pytest.approx(
        [0.503647, 0.696973, 0.571667], abs=1e-6
    )


def test_padillas_worked_example(shared_data):
    def tables(name):
        for path in sorted((shared_data / "padilla_7img" / name).iterdir()):
            yield [
                [float(x) for x in line.split()[1:]]
                for line in path.read_text().splitlines()
                if line
            ]

    truth = [image(rows, [1] * len(rows)) for rows in tables("groundtruths")]
    detections = [
        found([r[1:] for r in rows], [1] * len(rows), [r[0] for r in rows])
        for rows in tables("detections")
    ]
    curve = metrics.voc_curves(truth, detections, 0.3)[1]
    assert (curve.all_point(), curve.eleven_point()) == pytest.approx(
        (0.245687, 0.268398), abs=1e-6
    )
