"""Labelled photos, in the formats that people have them. Needs the `models` extra."""

from rcnn_ops.data.dataset import Dataset, LabelledImage
from rcnn_ops.data.discovery import read_dataset
from rcnn_ops.data.images import read_image

__all__ = ["Dataset", "LabelledImage", "read_dataset", "read_image"]
