"""Runs first in every Python process under `rcnn-ops run`, and waits for the libraries to patch.

The files of this folder import only the standard library until then. Importing rcnn_ops imports
torch, which must wait for the program: that may yet set CUDA_VISIBLE_DEVICES or OMP_NUM_THREADS.
"""

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys

from _rcnn_ops_imports import after_imports
from _rcnn_ops_tally import Tally


def _patch(tally: Tally, library: str, module: str, function: str) -> None:
    try:
        vars(importlib.import_module("rcnn_ops.integration._counting"))["count"] = tally.count
        getattr(importlib.import_module(f"rcnn_ops.integration.{module}"), function)()
    except Exception as error:  # the program may well work without us
        tally.count(f"{library} was not patched: {error}", "problem")
    else:
        tally.count(library, "patched")


def _run_the_hidden_sitecustomize() -> None:
    """Python runs only the first that it finds."""
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start() -> None:
    patch = functools.partial(_patch, Tally())
    after_imports(
        {
            "torchvision": lambda: patch("torchvision", "patch", "patch_torchvision"),
            # It loads the extension, for mmcv.ops and for other projects.
            "mmcv.utils.ext_loader": lambda: patch("mmcv", "mmcv", "provide_extension"),
            "mmcv.ops": lambda: patch("mmcv", "mmcv", "patch_mmcv"),
            "detectron2": lambda: patch("detectron2", "detectron2", "patch_detectron2"),
        }
    )
    _run_the_hidden_sitecustomize()


_start()
