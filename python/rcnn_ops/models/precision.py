"""The precision in which a network's layers run."""

import functools

import torch

from rcnn_ops._torch_private import cpu_has_bfloat16
from rcnn_ops.choices import PRECISIONS
from rcnn_ops.errors import InputError

_TENSOR_CORES = (7, 0)  # the first cards on which float16 is the quicker


@functools.cache
def _quickest(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.bfloat16 if device.type == "cpu" and cpu_has_bfloat16() else torch.float32
    with torch.cuda.device(device):
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        has_tensor_cores = torch.cuda.get_device_capability() >= _TENSOR_CORES
    return torch.float16 if has_tensor_cores else torch.float32


def dtype_for(precision: str, device: torch.device) -> torch.dtype:
    if precision not in PRECISIONS:
        raise InputError(f"precision is {precision!r}, expected one of {PRECISIONS}")
    return _quickest(device) if precision == "auto" else getattr(torch, precision)


def autocast(precision: str, device: torch.device) -> torch.autocast:
    dtype = dtype_for(precision, device)
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype, cache_enabled=False)
