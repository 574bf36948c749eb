"""From a folder of labelled photos to a trained detector."""

import contextlib
import dataclasses
import logging
import os
import time
from pathlib import Path
from typing import Any, cast

import torch
from tqdm import tqdm

from rcnn_ops.data import Dataset
from rcnn_ops.data.proposals import cached_proposals
from rcnn_ops.engine import checkpoint, fine_tuning, rcnn_stages, sizing, unseen
from rcnn_ops.engine.devices import agree, choose_device, process_group, rank_and_count
from rcnn_ops.engine.optimisation import optimise
from rcnn_ops.engine.recipe import Recipe, class_that_a_mirror_changes
from rcnn_ops.engine.run_folder import RunFolder
from rcnn_ops.engine.training_data import TrainingData, choose_images
from rcnn_ops.engine.trial import try_a_step
from rcnn_ops.engine.validation import SHARE_OF_ONE_PASS, Validator
from rcnn_ops.errors import InputError
from rcnn_ops.models import MODELS, RCNN, Detector
from rcnn_ops.models.backbone import Pretrained

logger = logging.getLogger(__name__)

DEFAULT_EPOCHS = 20


def _usual_batch_size(
    kind: type[Detector], run: RunFolder, pretrained: Pretrained, device: str | None
) -> int:
    if run.holds_weights and (record := run.read_record()):
        return record["batch_size"]
    is_on_cpu = choose_device(device).type == "cpu"
    return kind.cpu_batch_size if is_on_cpu and pretrained else 2  # live norms need two images


def _should_flip(dataset: Dataset, run: RunFolder) -> bool:
    if run.holds_weights:
        return run.read_record()["flip"]
    if name := class_that_a_mirror_changes(dataset.class_names):
        logger.info("Images are not mirrored, because of the class %r; see --flip", name)
    return name is None


def _run_stages(
    model: Detector,
    data: TrainingData,
    recipe: Recipe,
    run: RunFolder,
    started: float,
    has_unused_parameters: bool,
) -> dict[str, float] | None:
    """Returns the validation scores of the model that it ends with."""
    (rank, processes), dataset = rank_and_count(), data.training
    validator = Validator(data.validation) if data.validation and rank == 0 else None
    if model.uses_selective_search:
        for image in tqdm(
            dataset.images[rank::processes], "Selective search", leave=False, disable=None
        ):
            cached_proposals(image, model.search_boxes, model.config.tile_size)
    seconds = None
    if recipe.minutes:  # what the other stages leave, but a quarter at the least
        total = 60 * recipe.minutes
        later = SHARE_OF_ONE_PASS * total if data.validation else 0
        if model.fits_linear_layers:
            later += rcnn_stages.estimate_seconds(cast(RCNN, model), dataset)
        seconds = max(total - (time.monotonic() - started) - later, total / 4)
        (seconds,) = agree(model.mean.device, seconds)  # or each would follow its own schedule
    optimise(model, dataset, recipe, run, seconds, has_unused_parameters, validator)
    if not model.fits_linear_layers or rank > 0:
        return validator.outcome() if validator and validator.best_weights else None
    rcnn_stages.fit(cast(RCNN, model), dataset, run)
    if not validator:
        return None
    scores = validator.score(model, SHARE_OF_ONE_PASS * (time.monotonic() - started))
    return validator.outcome() | scores


def _new_detector(
    kind: type[Detector],
    dataset: Dataset,
    run: RunFolder,
    pretrained: Pretrained,
    source: Detector | None,
    settings: dict[str, Any],
) -> Detector:
    """A run keeps the settings that it began with, whatever would be chosen now."""
    config = run.stored_config()
    if config is None and source:
        config = sizing.config_after(fine_tuning.inherited_settings(source), dataset, settings)
    config = config or sizing.config_for(dataset, kind, pretrained, settings)
    is_resuming = run.state.exists()
    logger.info(sizing.summary(config) + (". Resuming" if is_resuming else ""))
    weights = not is_resuming and not source and pretrained  # only then is there a download
    detector = kind(pretrained=weights, **dataclasses.asdict(config))
    if source:
        fine_tuning.take_weights(detector, source)
    return detector


def train(
    data: str | Path | Dataset,
    out: str | Path,
    *,
    model: str | None = None,
    split: str | None = None,
    labels: str | None = None,
    validation: Dataset | bool = True,
    epochs: float | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    learning_rate: float = 1e-3,
    flip: bool | None = None,
    seed: int = 0,
    pretrained: Pretrained = True,
    start_from: str | Path | None = None,
    device: str | None = None,
    precision: str = "auto",
    allow_new_data: bool = False,
    **settings: Any,
) -> Detector:
    """Trains a detector, or resumes the same run, and returns it.

    Args:
        data: what `read_dataset` takes. Where there is no val split, a tenth is set aside. A
            `Dataset` is taken whole.
        out: the run's folder.
        model: "faster-rcnn", which is the default, "fast-rcnn" or "rcnn".
        split: by default "train". With "all", every image is trained on.
        labels: "voc", "coco" or "yolo", for a folder that holds several.
        validation: whether to score the model as it trains, on the val split or that tenth, and to
            keep the best one; or the `Dataset` to score it on.
        epochs: 20 unless `minutes` is given. For R-CNN, 0 skips fine-tuning.
        minutes: fits the schedule to this much time.
        batch_size: images per step and process. By default 2; on a CPU, where more steps are worth
            more than larger ones, 1 for a pretrained Faster R-CNN.
        learning_rate: at its peak, for new layers. Pretrained ones get 4% of it.
        flip: mirror half of the images. By default they are, unless a class is a single character
            or says left or right.
        seed: of the new layers, the order of the images and their variation.
        pretrained: whether to fetch the backbone's weights from the hub, or a file that holds them.
        start_from: what `load` takes. That model is fine-tuned, for the same classes or others.
        device, precision: as for `load`.
        allow_new_data: resume although images or boxes have changed.
        settings: fields of `DetectorConfig`. By default `min_size` and `tile_size` follow the
            objects' size, and `max_detections` and the proposals the most crowded image.

    Example:
        >>> small = {"backbone": "test_resnet", "pretrained": False, "min_size": 64}
        >>> engine.train("DATA", "NEW_RUN", epochs=1, **small).config.class_names
        ['cat', 'dog']
    """
    started, run = time.monotonic(), RunFolder(Path(out))
    source = None
    if start_from and pretrained is not True:
        raise InputError("give a run to start from, or the backbone's weights, not both")
    if start_from and not run.state.exists():
        source = checkpoint.load(start_from, "cpu")
        if model not in (None, source.kind):
            raise InputError(f"model is {model!r}, but {start_from} holds a {source.kind}")
    if start_from:
        model = model or (source.kind if source else run.read_record().get("model"))
    if (model := model or "faster-rcnn") not in MODELS:
        raise InputError(f"model is {model!r}, expected one of {', '.join(MODELS)}")
    epochs = DEFAULT_EPOCHS if epochs is None and minutes is None else epochs
    if batch_size is None:
        batch_size = _usual_batch_size(MODELS[model], run, pretrained, device)
    recipe = Recipe(epochs, minutes, batch_size, learning_rate, seed, bool(pretrained))
    recipe.check(may_skip_descent=MODELS[model].fits_linear_layers)
    identity = {
        "model": model,
        **{name: x for name, x in dataclasses.asdict(recipe).items() if name != "flip"},
        "pretrained": str(pretrained),  # which weights, not just whether
        "start_from": start_from and os.path.abspath(start_from),
        "settings": dict(settings),
    }
    run.check(identity)
    inputs = {
        "data": None if isinstance(data, Dataset) else os.path.abspath(data),
        "split": split,
        "labels": labels,
        "validation": bool(validation),
        "device": device and str(device),
        "precision": precision,
    }

    with process_group(choose_device(device)) as own_device:
        rank, identity["processes"] = rank_and_count()
        seen = source.trained_on if source else frozenset()
        if run.state.exists():
            seen = checkpoint.trained_on(run.state)
        chosen = choose_images(data, split, labels, validation, run, seen)
        recipe.flip = identity["flip"] = (
            _should_flip(chosen.training, run) if flip is None else flip
        )
        run.check(identity)
        identity["data"] = unseen.fingerprint(chosen.training)
        if not allow_new_data:
            run.check(identity)

        torch.manual_seed(seed)
        detector = _new_detector(MODELS[model], chosen.training, run, pretrained, source, settings)
        detector.to(own_device).precision = precision
        detector.trained_on = seen.union(chosen.digests)
        has_unused_parameters = try_a_step(detector, chosen.training, batch_size)
        agree(own_device, 0)  # all have looked at the folder before the first changes it
        claim: Any = run.claimed(identity, {"inputs": inputs}, allow_new_data)
        with claim if rank == 0 else contextlib.nullcontext({}) as record:
            record["validation"] = _run_stages(
                detector, chosen, recipe, run, started, has_unused_parameters
            )
    return detector.eval()


def resume(run: str | Path, data: str | Path | Dataset | None = None, **options: Any) -> Detector:
    """Goes on with the unfinished run in a folder, as it was started.

    Args:
        run: that folder.
        data: only if it has moved, or was a `Dataset`.
        options: of `train`, such as another `device`.

    Example:
        >>> engine.resume("STOPPED_RUN").kind
        'faster-rcnn'
    """
    folder = RunFolder(Path(run))
    if not (record := folder.read_record()):
        raise InputError(f"{run} holds no training run")
    if folder.is_finished:
        raise InputError(f"{run} is finished; to train it further, start a new run --from it")
    stored = dict(record.get("inputs", {}))
    if not (data := data or stored.get("data")):
        raise InputError(f"{run} does not say where its data is; give DATA as well")
    stored.pop("data", None)
    names = "model", "start_from", *(field.name for field in dataclasses.fields(Recipe))
    stored |= {name: record.get(name) for name in names} | record["settings"]
    weights = record["pretrained"]
    stored["pretrained"] = {"True": True, "False": False}.get(weights, weights)
    return train(data, run, **stored | options)
