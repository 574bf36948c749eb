"""The gradient-descent loop: AdamW, on a schedule that fits the steps or the time."""

import collections
import contextlib
import itertools
import math
import time
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from rcnn_ops.data import Dataset
from rcnn_ops.data.examples import Example, load_example, shuffled_keys
from rcnn_ops.engine.devices import agree, rank_and_count, share_weights
from rcnn_ops.engine.interrupts import deferred_interrupts
from rcnn_ops.engine.progress import Progress
from rcnn_ops.engine.recipe import Recipe
from rcnn_ops.engine.run_folder import RunFolder
from rcnn_ops.engine.validation import Validator
from rcnn_ops.errors import InputError
from rcnn_ops.models import Detector
from rcnn_ops.models.precision import dtype_for

_SECONDS_BETWEEN_SAVES = 60
_STEPS_BETWEEN_LOGS = 10
_LARGEST_GRADIENT_NORM = 10.0  # a longer gradient is scaled down to this
_PRETRAINED_SHARE = 0.04
_FIRST_LOSS_SCALE = 1024.0  # for float16; a higher one costs a short run steps while it falls


def _batches(
    model: Detector, dataset: Dataset, recipe: Recipe, step: int
) -> Generator[tuple[list[Example], list[Path]], None, None]:
    """Read ahead by threads. Worker processes would die of a signal to the whole process group,
    and take this one with them before it has saved."""
    rank, processes = rank_and_count()
    config, size = model.config, recipe.batch_size
    keys = shuffled_keys(len(dataset.images), recipe.flip, recipe.seed, step * size * processes)
    least_side = (
        None if config.tile_size else math.ceil(config.min_size * (1 + config.scale_jitter))
    )
    threads = min(torch.get_num_threads(), 8) if model.mean.is_cuda else 1
    pending: collections.deque[tuple[Future[Example], Path]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for index, flip in itertools.islice(keys, rank, None, processes):
            image = dataset.images[index]
            example = pool.submit(
                load_example, image, model.search_boxes, config.tile_size, least_side, flip
            )
            pending.append((example, image.path))
            if len(pending) == size + max(size, 2 * threads):
                batch = [pending.popleft() for _ in range(size)]
                yield [example.result() for example, _ in batch], [path for _, path in batch]


def _optimizer(model: Detector, pretrained: bool) -> torch.optim.Optimizer:
    """Pretrained layers learn slowly, or a small dataset would wear them away."""
    trained = [p for p in model.parameters() if p.requires_grad]
    backbone, share = set(model.timm_network.parameters()), _PRETRAINED_SHARE if pretrained else 1
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trained if p in backbone], "share": share},
        {"params": [p for p in trained if p not in backbone], "share": 1},
    ]
    return torch.optim.AdamW(groups, weight_decay=0.05, fused=True)


def _loss_scaler(model: Detector, scale: float) -> Any:
    """Keeps small gradients from vanishing in float16. In other precisions it does nothing."""
    device = model.mean.device
    is_needed = dtype_for(model.precision, device) == torch.float16
    return torch.amp.GradScaler(device.type, scale, enabled=is_needed)


def _take_step(
    model: Detector, runner: Any, optimizer: Any, examples: Any, paths: Any, step: int, scaler: Any
) -> dict[str, float]:
    images, targets, proposals = zip(*examples, strict=True)
    losses = runner(images, targets, proposals if model.uses_selective_search else None)
    optimizer.zero_grad()
    scaler.scale(torch.stack(list(losses.values())).sum()).backward()
    scaler.unscale_(optimizer)
    norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters() if p.grad is not None])
    values = {name: loss.item() for name, loss in losses.items()}
    may_overflow = scaler.get_scale() > 1  # the scaler then skips the step, and lowers its scale
    for name, value in (values if may_overflow else values | {"the gradient": norm.item()}).items():
        if not math.isfinite(value):
            raise InputError(
                f"{name} is {value} at step {step + 1}, on {', '.join(map(str, paths))}. "
                "Training has diverged; try a lower --learning-rate, with another --out if this "
                "one holds a model"
            )
    if norm > _LARGEST_GRADIENT_NORM:  # most steps are spared this pass over the gradients
        torch.nn.utils.clip_grads_with_norm_(model.parameters(), _LARGEST_GRADIENT_NORM, norm)
    scaler.step(optimizer)
    scaler.update()
    return values


def _descend(
    model: Detector,
    runner: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    dataset: Dataset,
    recipe: Recipe,
    run: RunFolder,
    seconds: float | None,
    clock: dict[str, float],
    validator: Validator | None,
) -> None:
    rank, processes = rank_and_count()
    epochs_per_step = recipe.batch_size * processes / len(dataset.images)
    steps = math.ceil((recipe.epochs or 0) * len(dataset.images) / (recipe.batch_size * processes))
    step, progress = int(clock["step"]), clock["progress"]
    scaler = _loss_scaler(model, clock.get("loss_scale", _FIRST_LOSS_SCALE))
    started, recent = time.monotonic() - clock["seconds"], []
    with (
        Progress(progress, rank == 0) as display,
        contextlib.closing(_batches(model, dataset, recipe, step)) as batches,
        deferred_interrupts() as interrupted,
    ):
        for examples, paths in batches:
            # Seeded by the step, so that a resumed run draws the same numbers.
            torch.manual_seed((recipe.seed << 32) + step * processes + rank)
            rate = recipe.rate_at(progress)
            for group in optimizer.param_groups:
                group["lr"] = rate * group["share"]
            recent.append(_take_step(model, runner, optimizer, examples, paths, step, scaler))
            step += 1
            spent, stop = agree(model.mean.device, time.monotonic() - started, interrupted.is_set())
            progress = min(spent / seconds if seconds else step / steps, 1)
            display.advance_to(progress)

            scores = {}
            if validator and validator.is_due(progress, spent) and (progress == 1 or not stop):
                scores = validator.validate(model, progress, spent)
            must_save = stop or progress == 1 or spent - clock["seconds"] > _SECONDS_BETWEEN_SAVES
            if rank == 0 and (must_save or scores or step % _STEPS_BETWEEN_LOGS == 0):
                means = {name: sum(one[name] for one in recent) / len(recent) for name in recent[0]}
                entry = {"step": step, "epoch": step * epochs_per_step, "seconds": spent}
                entry |= {"learning_rate": rate} | means | scores
                run.append_to_log(entry)
                display.report(progress, entry)
                recent.clear()
            if must_save:
                clock = {"step": step, "progress": progress, "seconds": spent}
                clock |= {"loss_scale": scaler.get_scale()} if scaler.is_enabled() else {}
                recent.clear()
                if rank == 0:
                    run.save(model, optimizer, clock, validator)
            if stop:
                raise KeyboardInterrupt(f"saved at step {step}; repeat the command to resume")
            if progress == 1:
                return


def optimise(
    model: Detector,
    dataset: Dataset,
    recipe: Recipe,
    run: RunFolder,
    seconds: float | None,
    has_unused_parameters: bool,
    validator: Validator | None,
) -> None:
    """Trains from where `run` stopped, for `recipe.epochs` or for `seconds` in all, and saves.

    The model is left with its best weights, if the first process has a `validator`.
    """
    rank, processes = rank_and_count()
    optimizer = _optimizer(model, recipe.pretrained)
    clock: dict[str, float] = {"step": 0, "progress": 0, "seconds": 0}
    if run.state.exists():
        clock = run.restore(model, optimizer, validator)
    agree(model.mean.device, 0)  # all have read the state before the first may delete it
    if recipe.epochs == 0:
        return
    if clock["progress"] < 1:
        if rank == 0:
            run.cut_log(int(clock["step"]))
        runner: torch.nn.Module = model.train()
        if processes > 1:
            runner = torch.nn.parallel.DistributedDataParallel(
                model, find_unused_parameters=has_unused_parameters
            )
        _descend(model, runner, optimizer, dataset, recipe, run, seconds, clock, validator)
    elif rank == 0:  # the last attempt may have ended between the state and the model
        run.publish(model, validator)
    if validator and validator.best_weights:
        model.load_state_dict(validator.best_weights)
    share_weights(model)
