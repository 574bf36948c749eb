"""The device to work on, and the other processes that train beside this one."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator

import torch
from torch import distributed

from rcnn_ops._native import gpu_problem
from rcnn_ops.errors import InputError

logger = logging.getLogger(__name__)


@functools.cache
def _warn_once(problem: str) -> None:
    logger.warning("Using the CPU, as rcnn_ops cannot use the GPU: %s", problem)


def _problem_with(device: torch.device) -> str | None:
    """Under torchrun, with any process's GPU: all must choose alike."""
    processes = min(int(os.environ.get("LOCAL_WORLD_SIZE", 0)), torch.cuda.device_count())
    indices = range(processes) if processes else [device.index or 0]
    for index in indices:
        if problem := gpu_problem(index):
            return problem
    return None


def _default_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if problem := _problem_with(torch.device("cuda")):
        _warn_once(problem)
        return torch.device("cpu")
    return torch.device("cuda")


def choose_device(name: str | None) -> torch.device:
    """A number is that GPU."""
    if name is None or name == "":
        return _default_device()
    try:
        device = torch.device(f"cuda:{name}" if str(name).isdecimal() else name)
    except RuntimeError as error:
        raise InputError(f"device is {name!r}, expected cpu, cuda or one GPU's number") from error
    if device.type == "cpu":
        return device
    if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device is {name!r}, expected cpu or one of {torch.cuda.device_count()} GPUs"
        )
    if problem := _problem_with(device):
        raise InputError(f"device is {name!r}, which rcnn_ops cannot use: {problem}")
    return device


@contextlib.contextmanager
def process_group(device: torch.device) -> Iterator[torch.device]:
    """Joins the other processes under torchrun, and gives this one's device."""
    if "LOCAL_RANK" not in os.environ or distributed.is_initialized():
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    ours = logging.getLogger("rcnn_ops")
    level = ours.level
    if distributed.get_rank() > 0:  # the first says it all
        ours.setLevel(logging.ERROR)
    try:
        yield device
    finally:
        ours.setLevel(level)
        distributed.destroy_process_group()


def rank_and_count() -> tuple[int, int]:
    """Of the processes that train together."""
    return (
        (distributed.get_rank(), distributed.get_world_size())
        if distributed.is_initialized()
        else (0, 1)
    )


def agree(device: torch.device, *values: float) -> list[float]:
    """The largest of each value over all processes, so that they take the same decisions."""
    if not distributed.is_initialized():
        return list(values)
    shared = torch.tensor(values, dtype=torch.float64, device=device)
    distributed.all_reduce(shared, distributed.ReduceOp.MAX)
    return shared.tolist()


def share_weights(model: torch.nn.Module) -> None:
    """Gives every process those of the first."""
    for tensor in model.state_dict().values() if distributed.is_initialized() else ():
        shared = tensor.contiguous()
        distributed.broadcast(shared, 0)
        tensor.copy_(shared)
