"""Labelled photos, in the formats that people have them. Needs the `models` extra.

In the examples, `DATA` is a folder of 20 labelled photos.
"""

from rcnn_ops.data.dataset import Dataset, LabelledImage
from rcnn_ops.data.discovery import read_dataset
from rcnn_ops.data.images import find_photos, read_image
from rcnn_ops.data.labels import SkippedFile

__all__ = ["Dataset", "LabelledImage", "SkippedFile", "find_photos", "read_dataset", "read_image"]
