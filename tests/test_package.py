"""Loading, its failures, and memory."""

import os
import re
import sys

import pytest
import torch

import rcnn_ops
from native_builds import ROOT, find_tool, run
from rcnn_ops import _native
from stand_ins import python, with_host_changed

CALL = "import torch, rcnn_ops; rcnn_ops.box_iou(torch.ones(1, 4), torch.ones(1, 4))"


def test_info_and_the_choice_of_instruction_set():
    assert "baseline (loaded)" in python("-m", "rcnn_ops", "info", RCNN_OPS_ISA="baseline").stdout
    assert (
        "RCNN_OPS_ISA is 'sse9', expected one of" in python("-c", CALL, RCNN_OPS_ISA="sse9").stderr
    )


def test_a_broken_library_gives_the_loaders_error_and_the_remedy(tmp_path):
    (tmp_path / f"librcnn_{_native.BACKENDS['CPU'].name}.so").write_text("not a library")
    result = with_host_changed(f"host.__file__ = {str(tmp_path / '_host.so')!r}", CALL)
    for text in result.stdout, result.stderr:
        assert "file too short" in text
        assert "pip install" in text


def test_the_first_error_of_a_process_is_raised():
    """A library with its own unwinder aborts here, unless something else has thrown before."""
    result = python(
        "-c", CALL + "; rcnn_ops.roi_align(torch.ones(1, 1, 4, 4), torch.ones(1, 5), 2)"
    )
    assert (result.returncode, "has batch index 1" in result.stderr) == (1, True)


def test_import_needs_only_torch_and_numpy():
    script = "import sys, rcnn_ops; print(*sys.modules)"
    packages = {name.split(".")[0] for name in python("-c", script).stdout.split()}
    assert "rcnn_ops" in packages
    assert not packages & {"torchvision", "onnxscript", "timm", "cv2", "sklearn", "matplotlib"}


def test_private_names_of_torch_are_in_one_file():
    private = re.compile(r"\btorch(\.\w+)*(\.| import )_(?!_|check\b)")  # _check is documented
    package = ROOT / "python" / "rcnn_ops"
    users = [path.name for path in package.rglob("*.py") if private.search(path.read_text())]
    assert users == ["_torch_private.py"]


def test_the_ops_work_without_torchs_private_names():
    script = """
import torch, torch.jit.annotations
gone = [
    (torch._C, "_are_functorch_transforms_active"),
    (torch.jit.annotations, "BroadcastingList2"),
    (torch.utils._pytree, "_register_namedtuple"),
]
kept = [vars(module).pop(name) for module, name in gone]
import rcnn_ops
for (module, name), value in zip(gone, kept):  # torch itself needs them
    setattr(module, name, value)
maps = torch.ones(1, 1, 4, 4, requires_grad=True)
rcnn_ops.roi_align(maps, [torch.tensor([[0.0, 0, 2, 2]])], 2).sum().backward()
print(maps.grad.sum().item())
"""
    assert run(sys.executable, "-c", script).stdout == "4.0\n"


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


@pytest.mark.parametrize("channels", [4, 5])
def test_pooling_a_large_map_of_few_channels_needs_at_most_twice_its_memory(channels):
    script = f"""
import re, torch, rcnn_ops
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
maps, rois = torch.rand(1, {channels}, 2000, 2000), torch.tensor([[0.0, 0, 0, 1999, 1999]] * 5)
before = peak()
pooled = rcnn_ops.roi_pool(maps, rois, 8)
print((peak() - before) / maps.nbytes)
assert (pooled == torch.max_pool2d(maps, 250)).all()
"""
    assert float(run(sys.executable, "-c", script).stdout) <= 2


def test_running_out_of_memory_is_told_in_torchs_words():
    many = torch.zeros(1, 4).expand(1 << 28, 4)
    words = f"DefaultCPUAllocator: can't allocate memory: you tried to allocate {1 << 58} bytes"
    with pytest.raises(RuntimeError, match=words):
        torch.empty(1 << 28, 1 << 28)
    with pytest.raises(RuntimeError, match=words):
        rcnn_ops.box_iou(many, many)


def test_memory_stays_flat_over_100_000_calls():
    script = """
import torch
from examples_of_ops import make_examples, run
torch.set_num_threads(1)
examples = list(make_examples().values())
for _ in range(2):  # the first round lets the allocator settle
    for i in range(100_000):
        example = examples[i % len(examples)]
        run(example) if i % 3 == 0 else example.function(*example.tensors)
    print(open("/proc/self/statm").read().split()[1])
"""
    before, after = map(int, run(sys.executable, "-c", script, cwd=ROOT / "tests").stdout.split())
    assert (after - before) * os.sysconf("SC_PAGE_SIZE") < 500_000  # 5 bytes a call


@pytest.mark.parametrize(
    "source", sorted((ROOT / "csrc" / "cpu").glob("*.cpp")), ids=lambda p: p.stem
)
def test_the_baseline_compiles_for_arm(source):
    flags = "-std=c++20", "-fsyntax-only", "-Wall", "-Werror", "-Wno-psabi"
    assert (
        run(find_tool("aarch64-linux-gnu-g++"), *flags, f"-I{ROOT / 'csrc'}", source).stderr == ""
    )
