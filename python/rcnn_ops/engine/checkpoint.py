"""A detector on disk: model.json says what it is, and model.safetensors holds its weights."""

import contextlib
import dataclasses
import json
import logging
from pathlib import Path
from typing import Any

from torch import Tensor
from torchvision.models import detection

from rcnn_ops.engine import unseen
from rcnn_ops.engine.devices import choose_device
from rcnn_ops.engine.storage import read_json, read_notes, read_tensors, write_json, write_tensors
from rcnn_ops.errors import InputError
from rcnn_ops.models import MODELS, Detector, DetectorConfig, FasterRCNN, torchvision_weights

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
CONFIG, WEIGHTS, RUN_RECORD = "model.json", "model.safetensors", "run.json"


def describe(kind: str, config: DetectorConfig) -> dict[str, Any]:
    description = {
        "format_version": FORMAT_VERSION,
        "model": kind,
        "config": dataclasses.asdict(config),
    }
    return json.loads(json.dumps(description))


def read_description(folder: Path) -> tuple[str, DetectorConfig]:
    """The kind of model and its settings. A field that is not stored keeps the model as it was."""
    description = read_json(folder / CONFIG)
    try:
        if description["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {description['format_version']}, and this rcnn_ops "
                f"reads version {FORMAT_VERSION}; upgrade it"
            )
        return description["model"], MODELS[description["model"]].stored_config(
            description["config"]
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / CONFIG} does not describe its weights: {error!r}") from error


def notes_of(model: Detector) -> dict[str, str]:
    """They share a file with the weights, so that the two always agree."""
    return {"trained_on": " ".join(sorted(model.trained_on))}


def trained_on(weights: Path) -> frozenset[str]:
    """Where the weights name no images, their run's record names the dataset as a whole."""
    notes = read_notes(weights)
    if "trained_on" in notes:
        return frozenset(notes["trained_on"].split())
    with contextlib.suppress(OSError, InputError, KeyError, TypeError):
        return frozenset([unseen.dataset_digest(read_json(weights.with_name(RUN_RECORD))["data"])])
    return frozenset()


def save(model: Detector, folder: str | Path, weights: dict[str, Tensor] | None = None) -> None:
    """Writes a checkpoint, or new weights into one of the same model.

    Args:
        model: any of the three detectors.
        folder: it is made if need be.
        weights: a `state_dict` to store in place of the model's own.

    Example:
        >>> engine.save(engine.load("RUN"), "COPY")
        >>> engine.load("COPY").kind
        'faster-rcnn'
    """
    folder, description = Path(folder), describe(model.kind, model.config)
    # Two files cannot be replaced at once, so the description is never replaced at all.
    if not (folder / CONFIG).exists():
        write_json(folder / CONFIG, description)
    elif describe(*read_description(folder)) != description:
        raise InputError(f"{folder} holds a different model; choose another folder")
    write_tensors(folder / WEIGHTS, weights or model.state_dict(), notes_of(model))


def _torchvision_model() -> Detector:
    try:
        return FasterRCNN.from_torchvision(detection.fasterrcnn_resnet50_fpn(weights="COCO_V1"))
    except OSError as error:
        raise InputError(f"cannot download torchvision's weights: {error}") from error


def _stored_model(folder: Path) -> Detector:
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise InputError(f"{folder} holds no trained model: it has no {name}")
    kind, config = read_description(folder)
    try:
        model = MODELS[kind](pretrained=False, **dataclasses.asdict(config))
        model.load_state_dict(read_tensors(folder / WEIGHTS))
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{folder / CONFIG} does not describe its weights: {error!r}") from error
    model.trained_on = trained_on(folder / WEIGHTS)
    if not config.true_feature_axes:
        logger.warning("%s uses few of its backbone's features; a new run would use all", folder)
    return model


def load(
    run: str | Path,
    device: str | None = None,
    precision: str = "auto",
    *,
    max_detections: int | None = None,
    min_size: int | None = None,
    tile_size: int | None = None,
) -> Detector:
    """The detector in a folder, ready to detect. Loading runs no stored code.

    Args:
        run: that folder, and nothing is downloaded. Or "fasterrcnn_resnet50_fpn", which fetches
            torchvision's COCO weights.
        device: "cpu", "cuda" or a GPU's number. By default a GPU, if our kernels can run on it.
        precision: of the layers: "float32", "bfloat16", "float16", or "auto" for 16 bits where the
            hardware has them.
        max_detections: replaces the stored limit for an image, and raises those on proposals.
        min_size: the shorter side to which images or tiles are resized. The longer follows it.
        tile_size: the side of the tiles into which larger images are cut, or 0 for none.

    Example:
        >>> engine.load("RUN", device="cpu").config.class_names
        ['cat', 'dog']
    """
    by_name = str(run) == torchvision_weights.NAME and not Path(run).exists()
    model = _torchvision_model() if by_name else _stored_model(Path(run))
    model.precision = precision
    config = model.config
    changes = {} if max_detections is None else config.limits_for(max_detections)
    if min_size is not None:
        max_size = round(config.max_size * min_size / config.min_size)
        changes |= {"min_size": min_size, "max_size": max_size, "enlarge": True}
    if tile_size is not None:
        changes["tile_size"] = tile_size
    config.change(changes)
    return model.to(choose_device(device)).eval()
