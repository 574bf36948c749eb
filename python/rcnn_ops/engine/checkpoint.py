"""A detector on disk: model.json says what it is, and model.safetensors holds its weights."""

import dataclasses
import json
from pathlib import Path

from torchvision.models import detection

from rcnn_ops.engine.devices import choose_device
from rcnn_ops.engine.storage import read_json, read_tensors, write_json, write_tensors
from rcnn_ops.errors import InputError
from rcnn_ops.models import MODELS, Detector, FasterRCNN, torchvision_weights

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "model.json", "model.safetensors"


def save(model: Detector, folder: str | Path) -> None:
    """Writes a checkpoint, or new weights into one of the same model."""
    folder = Path(folder)
    description = {
        "format_version": FORMAT_VERSION,
        "model": model.kind,
        "config": dataclasses.asdict(model.config),
    }
    # Two files cannot be replaced at once, so the description is never replaced at all.
    if not (folder / CONFIG).exists():
        write_json(folder / CONFIG, description)
    elif read_json(folder / CONFIG) != json.loads(json.dumps(description)):
        raise InputError(f"{folder} holds a different model; choose another folder")
    write_tensors(folder / WEIGHTS, model.state_dict())


def _torchvision_model() -> Detector:
    try:
        return FasterRCNN.from_torchvision(detection.fasterrcnn_resnet50_fpn(weights="COCO_V1"))
    except OSError as error:
        raise InputError(f"cannot download torchvision's weights: {error}") from error


def _stored_model(folder: Path) -> Detector:
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise InputError(f"{folder} holds no trained model: it has no {name}")
    description = read_json(folder / CONFIG)
    try:
        if description["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {description['format_version']}, and this rcnn_ops "
                f"reads version {FORMAT_VERSION}; upgrade it"
            )
        model = MODELS[description["model"]](pretrained=False, **description["config"])
        model.load_state_dict(read_tensors(folder / WEIGHTS))
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{folder / CONFIG} does not describe its weights: {error!r}") from error
    return model


def load(run: str | Path, device: str | None = None, precision: str = "auto") -> Detector:
    """The detector in a folder, ready to detect. Loading runs no stored code and downloads nothing.

    The name "fasterrcnn_resnet50_fpn" instead fetches torchvision's COCO weights.
    """
    by_name = str(run) == torchvision_weights.NAME and not Path(run).exists()
    model = _torchvision_model() if by_name else _stored_model(Path(run))
    model.precision = precision
    return model.to(choose_device(device)).eval()
