"""From a folder of labelled photos to a trained detector."""

import contextlib
import dataclasses
import hashlib
import logging
import math
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from rcnn_ops.data import Dataset, read_dataset
from rcnn_ops.data.proposals import cached_proposals
from rcnn_ops.engine import rcnn_stages
from rcnn_ops.engine.devices import agree, choose_device, process_group, rank_and_count
from rcnn_ops.engine.optimisation import Recipe, optimise
from rcnn_ops.engine.run_folder import RunFolder
from rcnn_ops.errors import InputError
from rcnn_ops.models import MODELS, RCNN, Detector
from rcnn_ops.models.backbone import Pretrained

logger = logging.getLogger(__name__)

DEFAULT_EPOCHS = 20


def _image_size_for(dataset: Dataset) -> int:
    """The least shorter side, from 320 to 800, at which 19 objects in 20 are 16 px or more."""
    shares = [
        np.sqrt((image.boxes[:, 2:] - image.boxes[:, :2]).prod(1)) / min(image.width, image.height)
        for image in dataset.images
    ]
    return int(np.clip(round(16 / np.quantile(np.concatenate(shares), 0.05) / 32) * 32, 320, 800))


def _fingerprint(dataset: Dataset) -> str:
    """Tells datasets apart by their labels, wherever they have been moved."""
    digest = hashlib.sha256(repr(dataset.class_names).encode())
    for image in dataset.images:
        digest.update(os.fsencode(image.path.name) + image.boxes.tobytes() + image.labels.tobytes())
    return f"{len(dataset.images)} images ({digest.hexdigest()[:12]})"


def _check(recipe: Recipe, model: str) -> None:
    if recipe.epochs is not None and recipe.minutes is not None:
        raise InputError("give epochs or minutes, not both")
    for name in ("epochs", "minutes", "batch_size", "learning_rate"):
        value = getattr(recipe, name)
        skips_fine_tuning = (name, value, model) == ("epochs", 0, "rcnn")
        if value is not None and not 0 < value < math.inf and not skips_fine_tuning:
            raise InputError(f"{name} is {value}, expected a positive number")
    if not 0 <= recipe.seed < 2**31:
        raise InputError(f"seed is {recipe.seed}, expected from 0 to 2^31 - 1")


def _run_stages(
    model: Detector, dataset: Dataset, recipe: Recipe, run: RunFolder, started: float
) -> None:
    rank, processes = rank_and_count()
    if model.uses_selective_search:
        for image in tqdm(
            dataset.images[rank::processes], "Selective search", leave=False, disable=None
        ):
            cached_proposals(image, model.search_boxes)
    seconds = None
    if recipe.minutes:  # what the other stages leave, but a quarter at the least
        later = rcnn_stages.estimate_seconds(model, dataset) if isinstance(model, RCNN) else 0
        seconds = max(
            60 * recipe.minutes - (time.monotonic() - started) - later, 15 * recipe.minutes
        )
        (seconds,) = agree(model.mean.device, seconds)  # or each would follow its own schedule
    optimise(model, dataset, recipe, run, seconds)
    if isinstance(model, RCNN) and rank == 0:
        rcnn_stages.fit(model, dataset, run.path)


def train(
    data: str | Path | Dataset,
    out: str | Path,
    *,
    model: str = "faster-rcnn",
    split: str | None = None,
    labels: str | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    batch_size: int = 2,
    learning_rate: float = 1e-3,
    flip: bool = True,
    seed: int = 0,
    pretrained: Pretrained = True,
    device: str | None = None,
    precision: str = "auto",
    **settings: Any,
) -> Detector:
    """Trains a detector into the folder `out`, or resumes the same run there, and returns it.

    Args:
        data: what `read_dataset` takes, with `split` (by default "train") and `labels`.
        epochs: 20 unless `minutes` is given. For R-CNN, 0 skips fine-tuning.
        minutes: fits the schedule to this much time.
        learning_rate: at its peak, for new layers. Pretrained ones get 4% of it.
        flip: mirror half of the images. Turn it off where left and right matter, as in text.
        pretrained: whether to fetch the backbone's weights from the hub, or a file that holds them.
        settings: fields of `DetectorConfig`. `min_size` follows the objects' size by default.
    """
    started = time.monotonic()
    if model not in MODELS:
        raise InputError(f"model is {model!r}, expected one of {', '.join(MODELS)}")
    epochs = DEFAULT_EPOCHS if epochs is None and minutes is None else epochs
    recipe, run = (
        Recipe(epochs, minutes, batch_size, learning_rate, flip, seed, bool(pretrained)),
        RunFolder(Path(out)),
    )
    _check(recipe, model)
    identity = {
        "model": model,
        **dataclasses.asdict(recipe),
        "pretrained": str(pretrained),  # which weights, not just whether
        "settings": dict(settings),
    }
    run.check(identity)

    with process_group(choose_device(device)) as own_device:
        rank, identity["processes"] = rank_and_count()
        dataset = (
            data
            if isinstance(data, Dataset)
            else read_dataset(data, split, labels, ("train", "trainval"))
        )
        identity["data"] = _fingerprint(dataset)
        if rank == 0:
            logger.info(dataset.summary() + (". Resuming" if run.state.exists() else ""))
        settings.setdefault("min_size", _image_size_for(dataset))
        settings.setdefault("max_size", round(1.7 * settings["min_size"]))
        settings = MODELS[model].with_defaults(settings, pretrained)
        torch.manual_seed(seed)
        weights = not run.state.exists() and pretrained  # resuming needs no download
        detector = MODELS[model](
            dataset.class_names, weights, category_ids=dataset.category_ids, **settings
        )
        detector.precision = precision
        with run.claimed(identity) if rank == 0 else contextlib.nullcontext():
            _run_stages(detector.to(own_device), dataset, recipe, run, started)
    return detector.eval()
