"""Times selective search beside OpenCV's, and compares how well their boxes cover the objects.

Needs the `models` extra and opencv-contrib-python-headless.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

import rcnn_ops
from rcnn_ops.data import read_dataset, read_image

BOXES = 2000


def opencv(pixels: Any) -> Any:
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(pixels[..., ::-1]))
    search.switchToSelectiveSearchFast()
    return rcnn_ops.box_convert(torch.from_numpy(search.process()[:BOXES]), "xywh", "xyxy")


SEARCHES: dict[str, Callable[[Any], Any]] = {
    "rcnn_ops, fast": lambda pixels: rcnn_ops.selective_search(pixels, "fast", BOXES),
    "rcnn_ops, quality": lambda pixels: rcnn_ops.selective_search(pixels, "quality", BOXES),
    "OpenCV, fast": opencv,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.selective_search", description=__doc__
    )
    parser.add_argument("data", help="a folder of labelled photos, which are resized to 500 px")
    parser.add_argument("--split")
    parser.add_argument("--images", type=int, default=40)
    options = parser.parse_args()
    cv2.setNumThreads(torch.get_num_threads())

    seconds: dict[str, list[float]] = {name: [] for name in SEARCHES}
    overlaps: dict[str, list[float]] = {name: [] for name in SEARCHES}
    for image in read_dataset(options.data, options.split).images[: options.images]:
        scale = 500 / max(image.width, image.height)
        photo = Image.fromarray(
            read_image(image.path, upright=image.upright).permute(1, 2, 0).numpy()
        )
        pixels = np.array(photo.resize((round(image.width * scale), round(image.height * scale))))
        for name, search in SEARCHES.items():
            start = time.perf_counter()
            boxes = torch.as_tensor(search(pixels))
            seconds[name].append(time.perf_counter() - start)
            overlaps[name] += (
                rcnn_ops.box_iou(torch.from_numpy(image.boxes) * scale, boxes).amax(1).tolist()
            )

    print("| Search | Median time | Recall at IoU 0.5 | Mean best overlap |\n|---|--:|--:|--:|")
    for name, best in overlaps.items():
        recall, median = statistics.fmean(x >= 0.5 for x in best), statistics.median(seconds[name])
        print(f"| {name} | {median * 1000:.0f} ms | {recall:.3f} | {statistics.fmean(best):.3f} |")


if __name__ == "__main__":
    main()
