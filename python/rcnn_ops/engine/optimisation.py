"""The gradient-descent loop: AdamW, with a warm-up and a cosine that fits the steps or the time."""

import collections
import contextlib
import itertools
import math
import time
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from rcnn_ops.data import Dataset
from rcnn_ops.data.examples import Example, load_example, shuffled_keys
from rcnn_ops.engine.devices import agree, rank_and_count
from rcnn_ops.engine.interrupts import deferred_interrupts
from rcnn_ops.engine.run_folder import RunFolder
from rcnn_ops.errors import InputError
from rcnn_ops.models import Detector

_SECONDS_BETWEEN_SAVES = 60
_STEPS_BETWEEN_LOGS = 10
_WARM_UP = 0.05
_LARGEST_GRADIENT_NORM = 10.0  # a longer gradient is scaled down to this
_PRETRAINED_SHARE = 0.04


@dataclass
class Recipe:
    epochs: float | None
    minutes: float | None
    batch_size: int
    """Images per step in each process."""
    learning_rate: float
    flip: bool
    seed: int
    pretrained: bool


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
    trained = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
    share = _PRETRAINED_SHARE if pretrained else 1
    groups: list[dict[str, Any]] = [
        {"params": [p for name, p in trained if ".body." in name], "share": share},
        {"params": [p for name, p in trained if ".body." not in name], "share": 1},
    ]
    return torch.optim.AdamW(groups, weight_decay=0.05, fused=True)


def _take_step(
    model: Detector, runner: Any, optimizer: Any, examples: Any, paths: Any, step: int
) -> dict[str, float]:
    images, targets, proposals = zip(*examples, strict=True)
    losses = runner(images, targets, proposals if model.uses_selective_search else None)
    optimizer.zero_grad()
    torch.stack(list(losses.values())).sum().backward()
    norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters() if p.grad is not None])
    values = {name: loss.item() for name, loss in losses.items()}
    for name, value in (values | {"the gradient": norm.item()}).items():
        if not math.isfinite(value):
            raise InputError(
                f"{name} is {value} at step {step + 1}, on {', '.join(map(str, paths))}. "
                "Training has diverged; try a lower --learning-rate, with another --out if this "
                "one holds a model"
            )
    if norm > _LARGEST_GRADIENT_NORM:  # most steps are spared this pass over the gradients
        torch.nn.utils.clip_grads_with_norm_(model.parameters(), _LARGEST_GRADIENT_NORM, norm)
    optimizer.step()
    return values


def optimise(
    model: Detector,
    dataset: Dataset,
    recipe: Recipe,
    run: RunFolder,
    seconds: float | None,
    has_unused_parameters: bool,
) -> None:
    """Trains from where `run` stopped, for `recipe.epochs` or for `seconds` in all, and saves."""
    rank, processes = rank_and_count()
    optimizer = _optimizer(model, recipe.pretrained)
    clock = (
        run.restore(model, optimizer)
        if run.state.exists()
        else {"step": 0, "progress": 0, "seconds": 0}
    )
    step, progress = int(clock["step"]), clock["progress"]
    steps = math.ceil((recipe.epochs or 0) * len(dataset.images) / (recipe.batch_size * processes))
    agree(model.mean.device, step)  # all have read the state before the first may delete it
    if recipe.epochs == 0:
        return
    if progress >= 1:
        if rank == 0:
            run.publish(model)  # the last attempt may have ended between the state and the model
        return
    if rank == 0:
        run.cut_log(step)
    model.train()
    runner: torch.nn.Module = model
    if processes > 1:
        runner = torch.nn.parallel.DistributedDataParallel(
            model, find_unused_parameters=has_unused_parameters
        )
    started, recent = time.monotonic() - clock["seconds"], []
    bar = tqdm(
        desc="Training",
        total=1,
        initial=progress,
        disable=None if rank == 0 else True,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
    )
    batches = _batches(model, dataset, recipe, step)
    with bar, contextlib.closing(batches), deferred_interrupts() as interrupted:
        for examples, paths in batches:
            torch.manual_seed(
                (recipe.seed << 32) + step * processes + rank
            )  # the same after a resume
            warmth = min((progress + 0.002) / _WARM_UP, 1)
            rate = recipe.learning_rate * warmth * (1 + math.cos(math.pi * progress)) / 2
            for group in optimizer.param_groups:
                group["lr"] = rate * group["share"]
            recent.append(_take_step(model, runner, optimizer, examples, paths, step))
            step += 1
            spent, stop = agree(model.mean.device, time.monotonic() - started, interrupted.is_set())
            progress = min(spent / seconds if seconds else step / steps, 1)
            bar.update(progress - bar.n)
            must_save = stop or progress == 1 or spent - clock["seconds"] > _SECONDS_BETWEEN_SAVES
            if must_save or step % _STEPS_BETWEEN_LOGS == 0:
                means = {name: sum(one[name] for one in recent) / len(recent) for name in recent[0]}
                epoch, recent = step * recipe.batch_size * processes / len(dataset.images), []
                bar.set_postfix(epoch=f"{epoch:.1f}", loss=f"{sum(means.values()):.3f}")
                if rank == 0:
                    run.append_to_log(
                        {"step": step, "epoch": epoch, "seconds": spent, "learning_rate": rate}
                        | means
                    )
            if must_save:
                clock = {"step": step, "progress": progress, "seconds": spent}
                if rank == 0:
                    run.save(model, optimizer, clock)
            if stop:
                raise KeyboardInterrupt(f"saved at step {step}; repeat the command to resume")
            if progress == 1:
                return
