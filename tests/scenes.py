"""Folders of plain squares with COCO labels, and a detector that is given their answers."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from rcnn_ops.cli import main
from rcnn_ops.models import FasterRCNN

TINY = {
    "pretrained": False,
    "backbone": "test_resnet",
    "min_size": 64,
    "head_width": 16,
    "crop_size": 32,
}


def write_scenes(folder, boxes_by_image, size=(64, 48), names=("square",), unused=()):
    """`1.png`, `2.png` and so on, whose ids are their numbers. Boxes are `[x, y, w, h]`."""
    folder.mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for number, boxes in enumerate(boxes_by_image, 1):
        pixels = np.full((size[1], size[0], 3), (number % 64, number // 64, 30), np.uint8)
        for index, (x, y, width, height) in enumerate(boxes):
            label = index % len(names)
            pixels[y : y + height, x : x + width] = (250, 250 - 200 * label % 250, 90)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": 3 + 2 * label,
                    "bbox": [x, y, width, height],
                    "area": width * height,
                    "iscrowd": 0,
                }
            )
        Image.fromarray(pixels).save(folder / f"{number}.png", compress_level=1)
        images.append(
            {"id": number, "file_name": f"{number}.png", "width": size[0], "height": size[1]}
        )
    parent = unused[0] if unused else "none"
    categories = [{"id": 0, "name": name, "supercategory": "none"} for name in unused] + [
        {"id": 3 + 2 * label, "name": name, "supercategory": parent}
        for label, name in enumerate(names)
    ]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(document))
    return folder


def pairs(count):
    return [[[2 + i % 9, 4, 16, 18], [36, 5 + i % 20, 20, 14]] for i in range(count)]


def grid(count, side=4, step=6, columns=10):
    return [[step * (i % columns), step * (i // columns), side, side] for i in range(count)]


def write_data_of_stored_run(folder):
    """What `run_of_format_1` was trained on: no split, a crowded image and an unused category."""
    return write_scenes(folder, [*pairs(23), grid(70)], names=("a", "b"), unused=("things",))


STORED_RUN_OPTIONS = {
    "epochs": 0.5,
    "pretrained": False,
    "backbone": "test_convnext",
    "min_size": 48,
    "strides": [4],
    "channels": 4,
    "head_width": 4,
    "anchor_sizes": [[16]],
    "precision": "float32",
    "device": "cpu",
}


def command(*arguments):
    main([str(argument) for argument in arguments])


def tiny_model(names=("square",), **settings):
    return FasterRCNN(list(names), **TINY | settings).eval()


def answer_with_squares(model):
    """Makes the model a perfect detector of the first class's squares, in whatever it is shown."""

    def find(images, proposals):
        results = []
        for image in images:
            regions = ndimage.find_objects(ndimage.label(image[0].numpy() > 200)[0])
            boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in regions])
            boxes = boxes.float().view(-1, 4)[: model.config.max_detections]
            labels = torch.ones(len(boxes), dtype=torch.int64)
            results.append({"boxes": boxes, "labels": labels, "scores": labels * 0.9})
        return results

    model._detect_whole = find
    return model


def pycocotools_scores(labels, results, image_ids=None, max_detections=100):
    truth = pytest.importorskip("pycocotools.coco").COCO(labels)
    evaluation = pytest.importorskip("pycocotools.cocoeval")
    evaluator = evaluation.COCOeval(truth, truth.loadRes(str(results)), "bbox")
    evaluator.params.imgIds = image_ids or evaluator.params.imgIds
    evaluator.params.maxDets = [max_detections]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0]
    parts = {"AP": precision[..., 0], "AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    for size, name in enumerate(("AP_small", "AP_medium", "AP_large"), 1):
        parts[name] = precision[..., size]
    return {name: x[x >= 0].mean() if (x >= 0).any() else None for name, x in parts.items()}
