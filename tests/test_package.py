"""Loading, its failures, and memory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rcnn_ops
from native_builds import ROOT, find_tool, run
from rcnn_ops import _native

CALL = "import torch, rcnn_ops; rcnn_ops.box_iou(torch.ones(1, 4), torch.ones(1, 4))"


def python(*arguments, folder=None, **settings):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=folder, env=os.environ | settings
    )


def test_info_and_the_choice_of_instruction_set():
    assert "baseline (loaded)" in python("-m", "rcnn_ops", "info", RCNN_OPS_ISA="baseline").stdout
    assert (
        "RCNN_OPS_ISA is 'sse9', expected one of" in python("-c", CALL, RCNN_OPS_ISA="sse9").stderr
    )


def test_a_broken_library_gives_the_loaders_error_and_the_remedy(tmp_path):
    copy = tmp_path / "rcnn_ops"
    shutil.copytree(
        Path(rcnn_ops.__file__).parent, copy, ignore=shutil.ignore_patterns("librcnn_*")
    )
    (copy / f"librcnn_{_native.BACKENDS['CPU'].name}.so").write_text("not a library")
    for text in (
        python("-m", "rcnn_ops", "info", folder=tmp_path).stdout,
        python("-c", CALL, folder=tmp_path).stderr,
    ):
        assert "file too short" in text
        assert "pip install" in text


def test_a_cuda_tensor_on_a_cpu_only_build_says_how_to_rebuild():
    # No GPU is needed to call the kernel that the dispatcher holds for CUDA.
    script = """
import importlib.util, pathlib, sys, torch
(path,) = pathlib.Path(sys.argv[1]).glob("_host*")
spec = importlib.util.spec_from_file_location("rcnn_ops._host", path)
host = importlib.util.module_from_spec(spec)
spec.loader.exec_module(host)
host.cuda_architectures, sys.modules["rcnn_ops._host"] = "", host
import rcnn_ops
cuda = torch.DispatchKeySet(torch.DispatchKey.CUDA)
torch.ops.rcnn_ops.box_iou.default.redispatch(cuda, torch.ones(1, 4), torch.ones(1, 4), "iou", 0.0)
"""
    error = python("-c", script, _native.library_path("baseline").parent).stderr
    assert "no CUDA kernels: rcnn_ops was built without CUDA. Install the CUDA toolkit" in error


def test_the_cuda_library_loads_without_a_gpu():
    if not (torch.version.cuda and _native.host().cuda_architectures):
        pytest.skip("torch or rcnn_ops was built without CUDA")
    assert _native.BACKENDS["CUDA"].problem is None


def test_import_needs_only_torch_and_numpy():
    script = "import sys, rcnn_ops; print(*sys.modules)"
    packages = {name.split(".")[0] for name in python("-c", script).stdout.split()}
    assert "rcnn_ops" in packages
    assert not packages & {"torchvision", "onnxscript", "timm", "cv2", "sklearn", "matplotlib"}


@pytest.mark.parametrize(
    ("call", "output_mb"),
    [
        ("rcnn_ops.box_iou(boxes[:100], boxes)", 80),
        ("rcnn_ops.match_boxes(boxes[:100], boxes, 0.7, 0.3, True)", 2),
        ("rcnn_ops.nms(boxes, boxes[:, 0], 0.5)", 2),
    ],
)
def test_no_memory_of_the_size_of_the_pair_matrix(call, output_mb):
    script = f"""
import re, torch, rcnn_ops
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000
boxes = torch.rand(200_000, 2).repeat(1, 2).mul_(5000).add_(torch.tensor([0, 0, 20, 20]))
before = peak()
{call}
print(peak() - before)
"""
    assert float(python("-c", script).stdout) < output_mb + 40


@pytest.mark.parametrize(
    "source", sorted((ROOT / "csrc" / "cpu").glob("*.cpp")), ids=lambda p: p.stem
)
def test_the_baseline_compiles_for_arm(source):
    flags = "-std=c++20", "-fsyntax-only", "-Wall", "-Werror", "-Wno-psabi"
    assert (
        run(find_tool("aarch64-linux-gnu-g++"), *flags, f"-I{ROOT / 'csrc'}", source).stderr == ""
    )
