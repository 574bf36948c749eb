"""Training, evaluation, detection and checkpoints. Needs the `models` extra."""

from rcnn_ops.engine.checkpoint import load, save
from rcnn_ops.engine.detection import detect
from rcnn_ops.engine.evaluation import evaluate
from rcnn_ops.engine.training import train

__all__ = ["detect", "evaluate", "load", "save", "train"]
