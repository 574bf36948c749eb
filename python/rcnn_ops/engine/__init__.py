"""Training, evaluation, detection and checkpoints. Needs the `models` extra.

In the examples, `DATA` is a folder of 20 labelled photos, `RUN` a run that was trained on it, and
`STOPPED_RUN` one that did not finish.
"""

# A library that few calls need is imported by the function that needs it, to start quickly.
from rcnn_ops.engine.checkpoint import load, save
from rcnn_ops.engine.detection import detect
from rcnn_ops.engine.evaluation import evaluate
from rcnn_ops.engine.onnx_export import export
from rcnn_ops.engine.prediction import predict
from rcnn_ops.engine.reading import as_text
from rcnn_ops.engine.training import resume, train

__all__ = ["as_text", "detect", "evaluate", "export", "load", "predict", "resume", "save", "train"]
