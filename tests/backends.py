"""The back ends that op tests run on."""

import contextlib
import ctypes
import os

import pytest
import torch
from torch.utils._pytree import tree_map_only

import native_builds
from rcnn_ops import _native

DEFAULT = [*_native.host().instruction_sets(), "emulated"] + ["cuda"] * torch.cuda.is_available()


def is_cuda_code(name):
    return name.startswith(("cuda", "emulated"))


class Backend:
    """Calls a function on this back end's device, with CPU tensors going in and coming out."""

    def __init__(self, name, library=None):
        self.name = name
        self.library = library
        self.device = "cuda" if name == "cuda" else "cpu"
        self.is_cuda_code = is_cuda_code(name)

    def __call__(self, function, *args, **kwargs):
        args, kwargs = tree_map_only(torch.Tensor, self.move, (args, kwargs))
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, function(*args, **kwargs))

    def move(self, tensor):
        """Unlike `to`, keeps the strides and alignment of a view."""
        base = tensor._base
        if base is None or tensor.requires_grad or self.device == "cpu":
            return tensor.to(self.device)
        return base.to(self.device).as_strided(
            tensor.shape, tensor.stride(), tensor.storage_offset()
        )

    def on_cpu_kernels(self, function, *args):
        """An oracle for the CUDA code, at sizes where the reference is slow."""
        if self.library is None:
            return function(*args)
        with _swapped(self.library, _native.BACKENDS["CPU"].library):
            return function(*args)

    def box_tests(self):
        """How many pairs of boxes the emulated NMS kernels have compared so far."""
        self.library.rcnn_ops_box_tests.restype = ctypes.c_int64
        return self.library.rcnn_ops_box_tests()

    def skip_on_gpu(self, reason):
        if self.name == "cuda":
            pytest.skip(reason)


@contextlib.contextmanager
def use(name):
    """Serves the ops with another library for a while."""
    if name == "cuda":
        yield Backend(name)
        return
    if name in _native.host().instruction_sets():
        path = _native.library_path(name)
    else:
        # A sanitized run is given its library: compilers should not run under the sanitizer.
        path = os.environ.get("RCNN_OPS_TEST_LIBRARY") or native_builds.build(name)
    library = ctypes.CDLL(str(path))
    with _swapped(_native.BACKENDS["CPU"].library, library):
        yield Backend(name, library)


@contextlib.contextmanager
def _swapped(attached, other):
    attached.rcnn_ops_detach()
    other.rcnn_ops_attach()
    try:
        yield
    finally:
        other.rcnn_ops_detach()
        attached.rcnn_ops_attach()
