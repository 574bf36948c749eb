"""The device to work on, and the other processes that train beside this one."""

import contextlib
import os
from collections.abc import Iterator

import torch
from torch import distributed

from rcnn_ops.errors import InputError


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise InputError(f"device is {name!r}, expected cpu, cuda or cuda:N") from error
    if device.type != "cpu" and not (
        device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()
    ):
        raise InputError(
            f"device is {name!r}, expected cpu or one of {torch.cuda.device_count()} GPUs"
        )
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
    try:
        yield device
    finally:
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
