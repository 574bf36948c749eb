"""Every call gives what a compiled mmcv gives. Without one these skip, also in CI."""

import math
from importlib import import_module

import pytest
import torch

import rcnn_ops
from benchmarks import inputs, rotated_inputs
from rcnn_ops.integration import _counting, mmcv_deformable

each = pytest.mark.parametrize


@pytest.fixture
def ops(is_compiled):
    if not is_compiled:
        pytest.skip("mmcv is not compiled: see docs/mmdetection.md")
    return import_module("mmcv.ops")


@pytest.fixture
def same(ops, monkeypatch):
    """Checks that `call(*tensors)` and its gradients are mmcv's, and who answered it."""

    def check(call, *tensors, outcome="served", tolerance=1e-5):
        expected = with_gradients(call, tensors)
        outcomes = set()
        monkeypatch.setattr(_counting, "count", lambda op, outcome: outcomes.add(outcome))
        with rcnn_ops.patch_mmcv():
            actual = with_gradients(call, tensors)
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
        assert type(actual[0]) is type(expected[0])
        assert outcomes == ({outcome} if outcome else set())

    return check


def with_gradients(call, tensors):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    result = call(*leaves)
    if not leaves or not result.requires_grad:
        return result, None
    grad = torch.rand(result.shape, generator=torch.Generator().manual_seed(0)).to(result)
    return result, torch.autograd.grad(result, leaves, grad, allow_unused=True)


def scene(count=400):
    return inputs.clustered(count, 8), inputs.distinct_scores(count)


def on_a_grid(count=300):
    """Many of these overlap by exactly 0.2, 0.25 or 0.5, and some are equal."""
    corners = torch.randint(-3, 6, (count, 2))
    return torch.cat([corners, corners + torch.randint(1, 5, (count, 2))], 1).float()


def turned(count):
    boxes = rotated_inputs.clustered(count, 5)
    boxes[:, 4] = boxes[:, 4].deg2rad() * 3
    return boxes


@each("offset", [0, 1])
@each("threshold", [0, 0.2, 0.25, 0.3, 0.5, 1, 1.5])
@each("options", [{}, {"max_num": 7}, {"score_threshold": 0.5, "max_num": 1000}])
def test_nms(ops, same, offset, threshold, options):
    boxes, scores = scene(300)
    tied = (scores * 9).round() / 9
    tied[5], tied[9], tied[11] = math.nan, math.inf, -math.inf
    spoiled = on_a_grid()
    spoiled[::7, 2] -= 4
    for pair in (boxes, scores), (on_a_grid(), tied), (spoiled, scores.double()):
        same(lambda pair=pair: ops.nms(*pair, threshold, offset, **options), tolerance=0)


def test_nms_of_odd_input(ops, same):
    boxes, scores = scene()
    same(lambda: ops.nms(boxes.numpy(), scores.numpy(), 0.5))
    same(lambda: ops.nms(boxes[:0], scores[:0], 0.5))
    same(lambda: ops.nms(boxes[:0].double(), scores[:0], 0.5))
    same(lambda: ops.nms(boxes, scores, 0.5, score_threshold=2))
    same(lambda: ops.nms(boxes, scores.half(), iou_thr=0.5))
    same(lambda: ops.nms(boxes, (scores * 1000).long(), 0.5))
    same(lambda boxes, scores: ops.nms(boxes, scores, 0.5)[0], boxes, scores)
    same(lambda: ops.nms(boxes, scores, -0.1), outcome="handed on")
    with rcnn_ops.patch_mmcv(), pytest.raises(RuntimeError, match="expected scalar type Float"):
        ops.nms(boxes.half(), scores.half(), 0.5)


@each("method", ["naive", "linear", "gaussian"])
@each("offset", [0, 1])
@each("min_score", [1e-3, 0.25, 2])
def test_soft_nms(ops, same, method, offset, min_score):
    boxes, scores = scene(199)  # some score exactly 0.25
    same(lambda: ops.soft_nms(boxes, scores, 0.3, 0.4, min_score, method, offset))
    grid, untied = on_a_grid(199), torch.rand(199)
    for threshold in 0.2, 0.5:
        same(lambda t=threshold: ops.soft_nms(grid, untied, t, 0.5, min_score, method, offset))


def test_soft_nms_of_odd_input(ops, same):
    boxes, scores = scene(50)
    same(lambda: ops.soft_nms(boxes.numpy(), scores.numpy()))
    same(lambda: ops.soft_nms(boxes[:0], scores[:0]))
    same(lambda: ops.soft_nms(boxes, scores, 0, sigma=0))
    boxes[1] = boxes[0]
    same(lambda: ops.soft_nms(boxes, scores, min_score=0))
    same(lambda: ops.soft_nms(boxes, scores - 0.5), outcome="handed on")
    same(lambda: ops.soft_nms(boxes, scores, 0, method="naive"), outcome="handed on")


@each("kind", ["nms", "soft_nms", "nms_rotated"])
@each("options", [{}, {"class_agnostic": True}, {"split_thr": 100, "max_num": 30}])
def test_batched_nms(ops, same, kind, options):
    boxes, scores = scene()
    boxes = turned(400) if kind == "nms_rotated" else boxes - 300
    classes, config = torch.randint(80, (400,)), {"type": kind, "iou_threshold": 0.4, **options}
    same(lambda: ops.batched_nms(boxes, scores, classes % 5 * 19, config))
    same(lambda: ops.batched_nms(boxes, scores, classes, None), outcome=None)


@each("mode", ["iou", "iof"])
@each("aligned", [False, True])
@each("offset", [0, 1])
@each("dtype", [torch.float32, torch.float64])
def test_bbox_overlaps(ops, same, mode, aligned, offset, dtype):
    first, second = inputs.clustered(80, 2).to(dtype).add(torch.rand(80, 4)).chunk(2)
    same(lambda a, b: ops.bbox_overlaps(a, b, mode, aligned, offset), first, second)
    whole = first.long()
    same(lambda: ops.bbox_overlaps(whole, whole, mode, aligned, offset), outcome="handed on")


@each("mode", ["iou", "iof"])
@each("aligned", [False, True])
@each("clockwise", [False, True])
def test_box_iou_rotated(ops, same, mode, aligned, clockwise):
    first, second = turned(120).chunk(2)
    first[:9, 2] *= -1
    first[4:14, 3] *= -1
    scored = torch.cat([first, torch.rand(60, 1)], 1)

    def call(a, b):
        return ops.box_iou_rotated(a, b, mode, aligned, clockwise)

    same(call, first, second)
    same(call, first[:0], second[:0])
    if clockwise:
        same(call, scored, second)


@each("clockwise", [False, True])
@each("dtype", [torch.float32, torch.float64])
@each("has_labels", [False, True])
def test_nms_rotated(ops, same, clockwise, dtype, has_labels):
    boxes, scores = turned(300).to(dtype), (torch.rand(300, dtype=dtype) * 20).round()
    labels = torch.randint(3, (300,)) if has_labels else None
    same(lambda: ops.nms_rotated(boxes, scores, 0.3, labels, clockwise))
    same(lambda: ops.nms_rotated(boxes, scores, 0, labels, clockwise), outcome="handed on")
    half_covered = torch.tensor([[0, 0, 4, 4, 0], [1, 0, 2, 4, 0]], dtype=dtype)
    same(lambda: ops.nms_rotated(half_covered, scores[:2], 0.5))


@each("aligned", [False, True])
@each("ratio", [0, 2])
@each("size", [1, (3, 5)])
def test_roi_align(ops, same, aligned, ratio, size):
    features, corners = torch.randn(2, 5, 20, 30), torch.rand(40, 2) * 130 - 20
    sides = torch.rand(40, 2) ** 4 * 90  # some are smaller than a pixel, or off the map
    images = torch.randint(2, (40, 1))
    rois = torch.cat([images, corners, corners + sides], 1)
    same(ops.RoIAlign(size, 0.3, ratio, "avg", aligned), features, rois, tolerance=1e-4)
    same(lambda x: ops.roi_align(x, rois[:0], size), features)
    same(ops.RoIAlign(size, 0.3, ratio, "max", aligned), features, rois, outcome="handed on")
    rotated = torch.cat([images, corners, sides, torch.randn(40, 1) * 3], 1)
    for clockwise in False, True:
        layer = ops.RoIAlignRotated(size, 0.3, ratio, aligned, clockwise)
        same(layer, features, rotated, tolerance=1e-4)
        same(layer, features.double(), rotated.double(), tolerance=1e-4)


def test_a_tracer_records_mmcvs_own_function(ops):
    arguments = torch.randn(1, 2, 8, 8), torch.tensor([[0.0, 1, 1, 5, 5]])
    with rcnn_ops.patch_mmcv():
        assert "RoIAlignFunction" in str(torch.jit.trace(ops.RoIAlign(2), arguments).graph)


@each("modulated", [False, True])
@each("spread", [0, 2])
@each("layout", [(1, 1, 1, 1, 1), ((2, 1), (1, 2), (1, 2), 2, 2)])
def test_deformable_convolutions(ops, modulated, spread, layout):
    """The patch leaves these to a compiled mmcv, so ours are called directly."""
    stride, padding, dilation, groups, deform_groups = layout
    features, weight = torch.randn(2, 4, 9, 8), torch.randn(6, 4 // groups, 3, 2)
    size = torch.conv2d(features, weight, None, stride, padding, dilation, groups).shape[2:]
    offset = spread * torch.randn(2, deform_groups * 12, *size)
    offset[0].round_()
    mask = torch.rand(2, deform_groups * 6, *size)
    name = "modulated_deform_conv2d" if modulated else "deform_conv2d"
    tensors = [features, offset, *([mask, weight, torch.randn(6)] if modulated else [weight])]
    ours, theirs = (
        with_gradients(
            lambda *leaves, source=source: getattr(source, name)(*leaves, *layout), tensors
        )
        for source in (mmcv_deformable, ops)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
