"""`patch_detectron2()`: on an empty package of that name, and on the real one if there is one."""

import importlib
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch

import rcnn_ops
from benchmarks import rotated_inputs
from documented_examples import run_example

IS_INSTALLED = find_spec("detectron2") is not None
NAMES = "nms_rotated", "box_iou_rotated", "roi_align_rotated_forward", "roi_align_rotated_backward"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The folder of a detectron2 with no compiled extension."""
    if IS_INSTALLED:
        pytest.skip("detectron2 is installed")
    folder = tmp_path / "detectron2"
    folder.mkdir()
    (folder / "__init__.py").touch()
    (folder / "layers.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] == "detectron2"]:
        del sys.modules[name]


def call_all_four(ops, boxes, scores, features):
    rois = torch.constant_pad_nd(boxes, [1, 0])
    pooled = ops.roi_align_rotated_forward(features, rois, 1 / 64, 3, 2, 0)
    grad = ops.roi_align_rotated_backward(pooled, rois, 1 / 64, 3, 2, *features.shape, 0)
    results = ops.box_iou_rotated(boxes[:50], boxes[50:]), ops.nms_rotated(boxes, scores, 0.3)
    assert not any(result.requires_grad for result in (*results, pooled, grad))
    return *results, pooled, grad


def scene():
    boxes, features = rotated_inputs.clustered(100, 4), torch.randn(1, 3, 13, 21)
    return boxes.requires_grad_(), torch.rand(100), features.requires_grad_()


def test_the_four_ops_exist_without_the_extension(package):
    boxes, scores, features = scene()
    pooled = rcnn_ops.roi_align_rotated(features, [boxes], (3, 2), 1 / 64)
    expected = (
        rcnn_ops.box_iou(boxes[:50], boxes[50:], "cxcywhr"),
        rcnn_ops.nms(boxes, scores, 0.3, fmt="cxcywhr"),
        pooled,
        *torch.autograd.grad(pooled, features, pooled),
    )
    for _ in range(2):
        with rcnn_ops.patch_detectron2():
            ops = torch.ops.detectron2
            torch.testing.assert_close(call_all_four(ops, boxes, scores, features), expected)
            half_covered = torch.tensor([[0.0, 0, 4, 4, 0], [1, 0, 2, 4, 0]])
            assert ops.nms_rotated(half_covered, torch.tensor([1.0, 2]), 0.5).tolist() == [1]
            assert ops.box_iou_rotated(torch.empty(0), half_covered).shape == (0, 2)
            with pytest.raises(NotImplementedError, match=r"nms_rotated: .* iou_threshold=0"):
                ops.nms_rotated(boxes, scores, 0)
    assert "detectron2._C" not in sys.modules  # its absence makes detectron2 use pycocotools


def test_undoing_leaves_no_broken_op_for_an_export_to_meet(package):
    with rcnn_ops.patch_detectron2():
        call_all_four(torch.ops.detectron2, *scene())
    with pytest.raises(NotImplementedError):
        torch.ops.detectron2.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))
    assert all(getattr(torch.ops.detectron2, name).default for name in NAMES)
    exported = torch.export.export(torch.nn.ReLU(), (torch.ones(2),)).run_decompositions()
    assert exported.module()(-torch.ones(2)).tolist() == [0, 0]


def test_a_version_that_needs_the_extension_gets_a_stand_in(package):
    (package / "layers.py").write_text("from detectron2 import _C")
    with rcnn_ops.patch_detectron2():
        extension = importlib.import_module("detectron2.layers")._C
        square = torch.tensor([[0.0, 0, 4, 4, 30]])
        assert extension.box_iou_rotated(square, square).item() == 1
        assert extension.get_compiler_version() == "n/a"
        with pytest.raises(NotImplementedError, match=r"detectron2\._C\.deform_conv_forward: "):
            extension.deform_conv_forward()


def test_results_are_those_of_the_compiled_extension():
    extension = pytest.importorskip("detectron2._C", exc_type=ImportError)
    boxes, scores, features = scene()
    odd = boxes.detach().clone()
    odd[:9, 2] *= -1
    odd[4:14, 3] *= -1

    def results():
        # The 0.6 release has some of the four in one place, and later versions in the other.
        ops = SimpleNamespace(
            **{
                name: getattr(extension, name, None) or getattr(torch.ops.detectron2, name)
                for name in NAMES
            }
        )
        handed_on = ops.nms_rotated(boxes, scores, 0)
        return (
            call_all_four(ops, boxes, scores, features),
            handed_on,
            ops.box_iou_rotated(odd[:50], odd[50:]),
        )

    expected = results()
    with rcnn_ops.patch_detectron2():
        torch.testing.assert_close(results(), expected, rtol=1e-4, atol=1e-4)


def test_the_documented_example(package):
    run_example(rcnn_ops.patch_detectron2)
