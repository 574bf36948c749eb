"""Halves a dataset's photos and joins them into strips: small objects in large images."""

import argparse
import json
from pathlib import Path

from PIL import Image

from rcnn_ops.data import Dataset, read_dataset

_PHOTOS_IN_A_STRIP = 18


def write_strips(dataset: Dataset, labels: Path) -> None:
    """Writes a COCO file, and its images beside it. The photos are all of one size."""
    labels.parent.mkdir(parents=True, exist_ok=True)
    width, height = dataset.images[0].width // 2, dataset.images[0].height // 2
    images, annotations = [], []
    for number in range(len(dataset.images) // _PHOTOS_IN_A_STRIP):
        strip, name = Image.new("RGB", (_PHOTOS_IN_A_STRIP * width, height)), f"{number}.png"
        for place in range(_PHOTOS_IN_A_STRIP):
            photo, left = dataset.images[number * _PHOTOS_IN_A_STRIP + place], place * width
            strip.paste(Image.open(photo.path).reduce(2), (left, 0))
            for (x1, y1, x2, y2), label in zip(
                (photo.boxes / 2).tolist(), photo.labels, strict=True
            ):
                box = [left + x1, y1, x2 - x1, y2 - y1]
                annotations.append({"image_id": number, "category_id": int(label), "bbox": box})
        strip.save(labels.with_name(name))
        images.append({"id": number, "file_name": name})
    categories = [{"id": i, "name": name} for i, name in enumerate(dataset.class_names, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    labels.write_text(json.dumps(document))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.strips", description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    for split in ("train", "val", "test"):
        write_strips(read_dataset(options.data, split), options.out / split / "labels.json")


if __name__ == "__main__":
    main()
