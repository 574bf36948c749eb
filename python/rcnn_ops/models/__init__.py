"""R-CNN, Fast R-CNN and Faster R-CNN on the ops. They need the `models` extra."""

from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.detector import Detector
from rcnn_ops.models.fast_rcnn import FastRCNN
from rcnn_ops.models.faster_rcnn import FasterRCNN
from rcnn_ops.models.graphs import GraphedDetector
from rcnn_ops.models.rcnn import RCNN

MODELS: dict[str, type[Detector]] = {model.kind: model for model in (FasterRCNN, FastRCNN, RCNN)}

__all__ = [
    "MODELS",
    "RCNN",
    "Detector",
    "DetectorConfig",
    "FastRCNN",
    "FasterRCNN",
    "GraphedDetector",
]
