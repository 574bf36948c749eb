"""From a folder of labelled photos to a trained detector."""

import contextlib
import dataclasses
import logging
import math
import time
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from rcnn_ops.data import Dataset, read_dataset
from rcnn_ops.data.proposals import cached_proposals
from rcnn_ops.engine import checkpoint, rcnn_stages, sizing, unseen
from rcnn_ops.engine.classes import with_classes
from rcnn_ops.engine.devices import agree, choose_device, process_group, rank_and_count
from rcnn_ops.engine.optimisation import Recipe, optimise
from rcnn_ops.engine.run_folder import RunFolder
from rcnn_ops.engine.text import report_dataset
from rcnn_ops.engine.trial import try_a_step
from rcnn_ops.errors import InputError
from rcnn_ops.models import MODELS, RCNN, Detector, DetectorConfig
from rcnn_ops.models.backbone import Pretrained

logger = logging.getLogger(__name__)

DEFAULT_EPOCHS = 20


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


def _with_classes_of(stored: DetectorConfig, dataset: Dataset, run: RunFolder) -> Dataset:
    relabelled = with_classes(dataset, stored.class_names)
    if relabelled is None:
        raise InputError(
            f"{run.path} holds another run, whose classes are {stored.class_names}, not "
            f"{dataset.class_names}; choose another --out"
        )
    return relabelled


def _without_a_tenth(dataset: Dataset, digests: list[str]) -> tuple[Dataset, list[str]]:
    aside = unseen.a_tenth(dataset, digests)
    kept = unseen.only(dataset, [digest not in aside for digest in digests])
    count = len(dataset.images) - len(kept.images)
    if rank_and_count()[0] == 0:
        outcome = f"{count:,} images are" if count else "too few images for any to be"
        logger.info("The data has no split; %s set aside for `evaluate`", outcome)
    return kept, [digest for digest in digests if digest not in aside]


def _run_stages(
    model: Detector,
    dataset: Dataset,
    recipe: Recipe,
    run: RunFolder,
    started: float,
    has_unused_parameters: bool,
) -> None:
    rank, processes = rank_and_count()
    if model.uses_selective_search:
        for image in tqdm(
            dataset.images[rank::processes], "Selective search", leave=False, disable=None
        ):
            cached_proposals(image, model.search_boxes, model.config.tile_size)
    seconds = None
    if recipe.minutes:  # what the other stages leave, but a quarter at the least
        later = rcnn_stages.estimate_seconds(model, dataset) if isinstance(model, RCNN) else 0
        seconds = max(
            60 * recipe.minutes - (time.monotonic() - started) - later, 15 * recipe.minutes
        )
        (seconds,) = agree(model.mean.device, seconds)  # or each would follow its own schedule
    optimise(model, dataset, recipe, run, seconds, has_unused_parameters)
    if isinstance(model, RCNN) and rank == 0:
        rcnn_stages.fit(model, dataset, run)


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
    allow_new_data: bool = False,
    **settings: Any,
) -> Detector:
    """Trains a detector into the folder `out`, or resumes the same run there, and returns it.

    Args:
        data: what `read_dataset` takes, with `split` (by default "train") and `labels`. Of a
            folder with no split, a tenth is set aside for `evaluate`, unless `split` is "all".
            A `Dataset` is taken whole.
        epochs: 20 unless `minutes` is given. For R-CNN, 0 skips fine-tuning.
        minutes: fits the schedule to this much time.
        learning_rate: at its peak, for new layers. Pretrained ones get 4% of it.
        flip: mirror half of the images. Turn it off where left and right matter, as in text.
        pretrained: whether to fetch the backbone's weights from the hub, or a file that holds them.
        allow_new_data: resume although images or boxes have changed.
        settings: fields of `DetectorConfig`. By default `min_size` and `tile_size` follow the
            objects' size, and `max_detections` and the proposals the most crowded image.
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
        if rank == 0:
            report_dataset(dataset)
        is_resuming, stored = run.state.exists(), None
        if run.holds_weights and run.description.exists():
            _, stored = checkpoint.read_description(run.path)
            dataset = _with_classes_of(stored, dataset, run)

        digests = unseen.image_digests(dataset)
        is_chosen = isinstance(data, Dataset) or split or dataset.has_splits
        if not is_chosen and not run.began_on_all_of(dataset):
            dataset, digests = _without_a_tenth(dataset, digests)
        identity["data"] = unseen.fingerprint(dataset)
        if not allow_new_data:
            run.check(identity)

        # A run keeps the settings that it began with, whatever would be chosen now.
        config = stored or sizing.config_for(dataset, MODELS[model], pretrained, settings)
        if rank == 0:
            logger.info(sizing.summary(config) + (". Resuming" if is_resuming else ""))
        torch.manual_seed(seed)
        weights = not is_resuming and pretrained  # resuming needs no download
        detector = MODELS[model](pretrained=weights, **dataclasses.asdict(config)).to(own_device)
        detector.precision = precision
        detector.trained_on = frozenset(digests)
        if is_resuming:
            detector.trained_on |= checkpoint.trained_on(run.state)
        has_unused_parameters = try_a_step(detector, dataset, batch_size)
        agree(own_device, 0)  # all have looked at the folder before the first changes it
        with run.claimed(identity, allow_new_data) if rank == 0 else contextlib.nullcontext():
            _run_stages(detector, dataset, recipe, run, started, has_unused_parameters)
    return detector.eval()
