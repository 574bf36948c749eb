"""Loads the native libraries, and remembers why one did not load."""

import ctypes
import functools
import importlib
import os
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch
from torch.compiler import is_compiling

from rcnn_ops import _cuda_support

_REINSTALL = (
    "Reinstall with `pip install --force-reinstall --no-deps .` in rcnn_ops's source folder"
)


@dataclass(frozen=True)
class Backend:
    """The kernels for one device type: a loaded library, or the problem that prevents one."""

    name: str
    library: ctypes.CDLL | None = None
    problem: str | None = None


def host() -> ModuleType:
    """The pybind11 module."""
    return importlib.import_module("rcnn_ops._host")


def library_path(name: str) -> Path:
    return Path(str(host().__file__)).with_name(f"librcnn_{name}.so")


def _instruction_set() -> str:
    usable = host().instruction_sets()
    wanted = os.environ.get("RCNN_OPS_ISA") or usable[0]
    if wanted not in usable:
        raise LookupError(
            f"RCNN_OPS_ISA is {wanted!r}, expected one of {usable} on this processor."
        )
    return str(wanted)


def _cuda() -> str:
    if not host().cuda_architectures:
        raise LookupError(f"rcnn_ops was built without CUDA: {host().cuda_problem}. {_REINSTALL}.")
    if torch.version.cuda is None:
        raise LookupError(f"torch {torch.__version__} has no CUDA. Install a CUDA build of torch.")
    if problem := _cuda_support.driver_problem(host().cuda_version, _cuda_support.driver_version()):
        raise LookupError(f"{problem}. {_REINSTALL}.")
    return "cuda"


def _load(device: str) -> Backend:
    try:
        name = _instruction_set() if device == "CPU" else _cuda()
        library = ctypes.CDLL(str(library_path(name)))
    except LookupError as error:
        return Backend("none", problem=str(error))
    except (ImportError, OSError) as error:
        return Backend("none", problem=f"{error}. {_REINSTALL}, with torch 2.10 or later.")
    library.rcnn_ops_attach()
    return Backend(name, library)


def _stop_threads_before_forks(library: ctypes.CDLL) -> None:
    """A forked process that uses GNU OpenMP waits forever for its parent's threads.

    Our kernels use threads where torchvision's do not, so code that never met this would.
    """
    pause = getattr(library, "omp_pause_resource_all", None)  # found in torch's own runtime
    soft = 1  # the threads start again when they are next needed

    def stop_threads() -> None:
        # With one thread this process may itself be such a child, as a DataLoader's workers are.
        if pause is not None and torch.get_num_threads() > 1:
            pause(soft)

    os.register_at_fork(before=stop_threads)


BACKENDS = {device: _load(device) for device in ("CPU", "CUDA")}
"""By dispatch key."""

_HAS_CPU, _HAS_CUDA = (BACKENDS[device].problem is None for device in ("CPU", "CUDA"))


@functools.cache
def gpu_problem(index: int) -> str | None:
    """Why the kernels cannot run on that GPU. It starts CUDA, which an import must not."""
    if not _HAS_CUDA:
        return BACKENDS["CUDA"].problem
    card = torch.cuda.get_device_capability(index)
    built = host().cuda_architectures, host().cuda_version
    problem = _cuda_support.card_problem(card, *built, _cuda_support.driver_version())
    return problem and f"{problem}. {_REINSTALL}."


def has_kernels_for(tensor: torch.Tensor) -> bool:
    if not tensor.is_cuda:
        return tensor.is_cpu and _HAS_CPU
    # A compiler cannot follow the check of the card, and its tensors may be on none.
    return _HAS_CUDA and (is_compiling() or gpu_problem(tensor.get_device()) is None)


if BACKENDS["CPU"].library is not None:
    _stop_threads_before_forks(BACKENDS["CPU"].library)
