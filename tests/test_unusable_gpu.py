"""Kernels that cannot run are not called loaded, and the work goes to what can do it."""

import logging
from types import SimpleNamespace

import pytest
import torch

from native_builds import find_tool, run
from rcnn_ops import _cuda_support, _native, engine
from rcnn_ops.engine import devices
from rcnn_ops.errors import InputError
from scenes import TINY, pairs, write_scenes
from stand_ins import cards, with_host_changed

# No GPU is needed to call the kernel that the dispatcher holds for CUDA.
CALL_FOR_CUDA = (
    "torch.ops.rcnn_ops.box_iou.default.redispatch("
    "torch.DispatchKeySet(torch.DispatchKey.CUDA), *torch.ones(2, 1, 4), 'iou', 0)"
)
PRINT_DEVICES_OF_PATCH = (
    "from rcnn_ops.integration._patching import _DEVICES; print('serves', _DEVICES)"
)


@pytest.mark.parametrize(
    ("card", "built", "driver", "words"),
    [
        ((8, 6), "sm_75 sm_80", (12, 0), None),
        ((8, 0), "sm_86 compute_86", (12, 9), 'TORCH_CUDA_ARCH_LIST="8.0"'),
        ((9, 0), "sm_80", (12, 9), "built for sm_80, and the card is sm_90"),
        ((12, 0), "sm_90 compute_90", (12, 9), None),
        ((12, 0), "sm_90 compute_90", (12, 8), "PTX needs a driver for CUDA 12.9"),
        ((10, 3), "sm_100 sm_120 compute_120", (13, 0), None),
        ((7, 0), "sm_75 compute_75", (13, 0), "with CUDA 12's nvcc"),
        ((6, 1), "sm_70 compute_70", (12, 9), "need sm_70 or later"),
    ],
)
def test_which_cards_a_build_fits(card, built, driver, words):
    problem = _cuda_support.card_problem(card, built, "12.9.86", driver)
    assert problem is None if words is None else words in problem


def test_a_build_without_cuda_gives_its_cause_and_remedy():
    change = "host.cuda_architectures, host.cuda_problem = '', 'nvcc was not found'"
    result = with_host_changed(change, CALL_FOR_CUDA)
    words = "rcnn_ops was built without CUDA: nvcc was not found. Reinstall"
    assert f"not loaded: {words}" in result.stdout
    assert f"no CUDA kernels: {words}" in result.stderr


def test_an_old_driver(tmp_path):
    source, driver = tmp_path / "driver.c", tmp_path / "driver.so"
    source.write_text("int cuDriverGetVersion(int* version) { *version = 12040; return 0; }")
    run(find_tool("cc"), "-shared", "-fPIC", source, "-o", driver)
    change = f"""
import ctypes
class Loader(ctypes.CDLL):
    def __init__(self, name, *rest, **options):
        super().__init__({str(driver)!r} if name == "libcuda.so.1" else name, *rest, **options)
ctypes.CDLL = Loader
host.cuda_architectures, host.cuda_version = "sm_80", "13.0.88"
"""
    output = with_host_changed(change + cards((8, 0)), PRINT_DEVICES_OF_PATCH).stdout
    assert "built with CUDA 13, and the driver supports only CUDA 12.4. Update the driver" in output
    assert "serves ['CPU']" in output


@pytest.mark.skipif(
    not (torch.version.cuda and _native.host().cuda_architectures),
    reason="torch or rcnn_ops was built without CUDA",
)
def test_info_tells_the_cards_apart():
    assert _native.BACKENDS["CUDA"].problem is None  # the library loads with no GPU
    built = "host.cuda_architectures = 'sm_80'"
    output = with_host_changed(built + cards((8, 6), (7, 5)), "").stdout
    assert "cannot run on GPU 1: the kernels were built for sm_80, and the card is sm_75" in output
    assert "cuda (loaded)" in with_host_changed(built + cards((8, 6)), "").stdout


@pytest.fixture
def second_card_fits(monkeypatch):
    monkeypatch.setattr(_native, "_HAS_CUDA", True)
    build = SimpleNamespace(cuda_architectures="sm_80", cuda_version="12.9.86")
    monkeypatch.setattr(_native, "host", lambda: build)
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(7, 5), (8, 0)].__getitem__)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for cached in _native.gpu_problem, devices._warn_once:
        cached.cache_clear()
    yield
    _native.gpu_problem.cache_clear()


def test_the_patches_take_only_tensors_on_a_card_that_fits(second_card_fits):
    on_each = [SimpleNamespace(is_cuda=True, get_device=lambda i=i: i) for i in range(2)]
    assert [*map(_native.has_kernels_for, on_each)] == [False, True]


def test_the_patch_leaves_such_tensors_with_torchvision(monkeypatch):
    import torchvision

    import rcnn_ops
    from rcnn_ops.integration import _patching, patch

    monkeypatch.setattr(_native, "_HAS_CPU", False)  # CPU tensors stand in for them
    for module in (patch, _patching):  # for functions, and for kernels
        monkeypatch.setattr(module, "attempt", lambda *arguments, **names: pytest.fail("served"))
    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 1]])
    with rcnn_ops.patch_torchvision():
        assert torchvision.ops.nms(boxes, boxes[:, 3], 0.4).tolist() == [0]
        assert torchvision.ops.box_iou(boxes, boxes)[0, 1] == 0.5


def test_training_uses_the_cpu_unless_told_otherwise(
    second_card_fits, monkeypatch, tmp_path, caplog
):
    # Only for the choice: the rest of torch must not look for the cards.
    cuda = SimpleNamespace(is_available=lambda: True, device_count=lambda: 2)
    monkeypatch.setattr(devices, "torch", SimpleNamespace(cuda=cuda, device=torch.device))
    monkeypatch.setattr(logging.getLogger("rcnn_ops"), "propagate", True)
    data = write_scenes(tmp_path / "data", pairs(2))
    assert engine.train(data, tmp_path / "run", epochs=1, **TINY).mean.is_cpu
    assert caplog.text.count("Using the CPU, as rcnn_ops cannot use the GPU: the kernels") == 1
    with pytest.raises(InputError, match=r"device is 'cuda', .* TORCH_CUDA_ARCH_LIST=\"7\.5\""):
        engine.train(data, tmp_path / "other", epochs=1, device="cuda", **TINY)
    assert not (tmp_path / "other").exists()
    assert devices.choose_device("1") == torch.device("cuda:1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(InputError, match="cannot use"):
        devices.choose_device("1")
