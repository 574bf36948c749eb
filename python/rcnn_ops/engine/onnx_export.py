"""Writes a detector as an ONNX file."""

import copy
import warnings
from pathlib import Path

from rcnn_ops.errors import InputError
from rcnn_ops.files import is_taken, written_atomically
from rcnn_ops.models import Detector
from rcnn_ops.models.backbone import refusing


def export(model: Detector, path: str | Path) -> None:
    """Writes a Faster R-CNN as an ONNX file that needs no rcnn_ops, in float32.

    Its input `image` is RGB uint8 `[H, W, 3]`, of any size. Its outputs are the model's `boxes`
    `[N, 4]`, `scores` and `labels`, best first. The metadata's `class_names` is a JSON list, in
    which label 1 is the first.

    Args:
        model: a Faster R-CNN.
        path: the file to write. It replaces none but an earlier export.

    Example:
        >>> import onnxruntime
        >>> engine.export(engine.load("RUN"), "model.onnx")
        >>> [output.name for output in onnxruntime.InferenceSession("model.onnx").get_outputs()]
        ['boxes', 'scores', 'labels']
    """
    from rcnn_ops.engine import onnx_graph  # ONNX is slow to import

    path = Path(path)
    if model.uses_selective_search:
        raise InputError(
            f"a {model.kind} model cannot be exported: ONNX has no operator for its selective "
            "search. Train with --model faster-rcnn"
        )
    if is_taken(path) and not onnx_graph.was_assembled(path):
        raise InputError(f"{path} exists and is no earlier export; choose another --out")
    with refusing(f"cannot export the backbone {model.config.backbone}"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are for torch's own developers
        exported = onnx_graph.assemble(copy.deepcopy(model).cpu().eval().requires_grad_(False))
    with written_atomically(path) as temporary:
        temporary.write_bytes(exported.SerializeToString())
