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


class Backend:
    """Calls a function on this back end's device, with CPU tensors going in and coming out."""

    def __init__(self, name, library=None):
        self.name = name
        self.library = library
        self.device = "cuda" if name == "cuda" else "cpu"
        self.is_cuda_code = name.startswith(("cuda", "emulated"))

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
    usual, library = _native.BACKENDS["CPU"].library, ctypes.CDLL(str(path))
    usual.rcnn_ops_detach()
    library.rcnn_ops_attach()
    try:
        yield Backend(name, library)
    finally:
        library.rcnn_ops_detach()
        usual.rcnn_ops_attach()
