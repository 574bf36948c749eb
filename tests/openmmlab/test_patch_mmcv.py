"""`patch_mmcv()` where nothing is compiled, and the ops of which mmcv has no CPU kernel."""

import inspect
import math
import pickle
import sys
import types
from importlib import import_module

import numpy as np
import pytest
import torch

import rcnn_ops
from benchmarks import rotated_inputs
from documented_examples import run_example

each = pytest.mark.parametrize

# The second covers half of the first.
BOXES = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 2], [9, 9, 10, 10]])
SCORES = torch.tensor([0.75, 0.5, 0.25])


@pytest.fixture
def ops():
    with rcnn_ops.patch_mmcv():
        yield import_module("mmcv.ops")


@pytest.fixture
def uncompiled(ops, is_compiled):
    if is_compiled:
        pytest.skip("mmcv is compiled")
    return ops


def test_the_documented_example():
    run_example(rcnn_ops.patch_mmcv)


def test_nms_keeps_mmcvs_conventions(ops):
    assert ops.nms(BOXES, SCORES, 0.5)[1].tolist() == [0, 1, 2]
    assert ops.nms(BOXES, SCORES, 0.5, 1)[1].tolist() == [0, 2]
    assert ops.nms(BOXES, torch.tensor([1, math.nan, 2]), 0.4)[1].tolist() == [1, 2]
    dets, kept = ops.nms(BOXES.numpy(), SCORES.numpy(), 0.4, max_num=1)
    assert isinstance(kept, np.ndarray)
    assert dets.tolist() == [[0, 0, 4, 4, 0.75]]
    config = {"type": "nms", "iou_threshold": 0.4}
    assert ops.batched_nms(BOXES, SCORES, torch.arange(3), config)[1].tolist() == [0, 1, 2]


@each(
    ("options", "scores"),
    [
        ({"iou_threshold": 0.5, "min_score": 0.25}, [0.75, 0.25, 0.25]),
        ({"iou_threshold": 0.51}, [0.75, 0.5, 0.25]),
        ({"method": "gaussian", "sigma": 1}, [0.75, 0.5 * math.exp(-0.25), 0.25]),
        ({"method": "naive", "iou_threshold": 0.5}, [0.75, 0.25]),
        ({"method": "naive", "min_score": 0}, [0.75, 0.25, 0]),
        ({"min_score": 0.9}, [0.75]),
    ],
)
def test_soft_nms_keeps_mmcvs_conventions(ops, options, scores):
    dets, kept = ops.soft_nms(BOXES, SCORES, **options)
    assert dets[:, 4].tolist() == pytest.approx(scores)
    assert torch.equal(dets[:, :4], BOXES[kept])


def test_overlaps_keep_mmcvs_conventions(ops):
    assert ops.bbox_overlaps(BOXES[1:2], BOXES, "iof").tolist() == [[1, 1, 0]]
    assert ops.bbox_overlaps(BOXES[:1], BOXES[1:2], "iou", True, 1).item() == pytest.approx(0.6)
    # On the screen, a clockwise turn takes the bar's right end down, where the dot is.
    bar = torch.tensor([[0, 0, 20, 4, math.pi / 4]])
    dot = torch.tensor([[5.0, 5, 1, 1, 0]])
    assert ops.box_iou_rotated(dot, bar, "iof").item() == pytest.approx(1)
    assert ops.box_iou_rotated(dot, bar, "iof", clockwise=False).item() == 0
    scored = torch.constant_pad_nd(bar, [0, 1], 0.9)
    assert ops.box_iou_rotated(dot, scored).item() == pytest.approx(1 / 80)
    both, labels = torch.cat([bar, dot]), torch.arange(2)
    assert ops.nms_rotated(both, SCORES[:2], 0.01, labels)[1].tolist() == [0]
    assert ops.nms_rotated(both, SCORES[:2], 0.01, clockwise=False)[1].tolist() == [0, 1]


@each("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_pooling_keeps_mmcvs_conventions(ops, dtype):
    image = torch.tensor([[1, 2], [3, 4]], dtype=dtype).expand(1, 3, 2, 2)
    image = image.contiguous(memory_format=torch.channels_last)
    upright = ops.RoIAlign(2)(image, torch.tensor([[0.0, 0, 0, 2, 2]]))
    assert torch.equal(upright, image)
    assert upright.is_contiguous()
    assert upright.dtype == dtype
    roi = torch.tensor([[0, 2, 2, 4, 4, math.pi / 2]])
    for clockwise, expected in (True, [[2, 4], [1, 3]]), (False, [[3, 1], [4, 2]]):
        pooled = ops.RoIAlignRotated(2, 0.5, clockwise=clockwise)(image, roi)
        torch.testing.assert_close(pooled[0, 0], torch.tensor(expected, dtype=dtype))
    speck = torch.tensor([[0, 1, 1, 0.1, 0.1, 0]])
    assert ops.roi_align_rotated(image, speck, 1, 0.5, 0, False)[0, 0].item() == 2.5


@each("reduction", ["none", "mean", "sum"])
@each("is_weighted", [False, True])
def test_focal_loss_follows_mmcvs_cuda_kernel(ops, reduction, is_weighted):
    logits = torch.randn(50, 4, dtype=torch.float64, requires_grad=True)
    weight = torch.rand(4) if is_weighted else None
    classes = torch.randint(4, (50,)) if is_weighted else torch.randint(-2, 5, (50,))
    p, is_positive = logits.sigmoid(), classes[:, None] == torch.arange(4)
    losses = -torch.where(is_positive, 0.3 * (1 - p) ** 1.5 * p.log(), 0.7 * p**1.5 * (1 - p).log())
    losses = losses * weight[classes, None] if is_weighted else losses
    expected = {"none": losses, "mean": losses.sum() / 50, "sum": losses.sum()}[reduction]
    actual = ops.SigmoidFocalLoss(1.5, 0.3, weight, reduction)(logits, classes)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (actual, expected)))
    assert (
        ops.sigmoid_focal_loss(logits.half(), classes, 2, 0.25, None, reduction).dtype == torch.half
    )


def sort_vertices(vertices, is_valid, counts):
    """What mmcv's CUDA kernel gives: the polygon's corners in order, then the first one again."""
    order = torch.atan2(vertices[..., 1], vertices[..., 0]).where(is_valid, 9).argsort(-1)[..., :9]
    return order.where(torch.arange(9) < counts[..., None], order[..., :1])


def test_differentiable_iou_is_that_of_mmcvs_python(monkeypatch):
    boxes = rotated_inputs.clustered(400, 2).double().view(2, 4, 50, 5)
    boxes[..., 4].deg2rad_()
    boxes.requires_grad_()
    ops = import_module("mmcv.ops")
    monkeypatch.setattr("mmcv._ext.diff_iou_rotated_sort_vertices_forward", sort_vertices)
    expected = ops.diff_iou_rotated_2d(*boxes)
    monkeypatch.undo()
    with rcnn_ops.patch_mmcv():
        actual = ops.diff_iou_rotated_2d(*boxes)
        assert ops.diff_iou_rotated_2d(boxes[0] * math.nan, boxes[1]).isnan().all()
    assert expected.count_nonzero() > 50
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), boxes) for x in (actual, expected)))


def test_deformable_convolutions_begin_as_plain_ones(uncompiled):
    features, offset = torch.randn(2, 4, 6, 7), torch.zeros(2, 36, 6, 7, requires_grad=True)
    plain = uncompiled.DeformConv2d(4, 6, 3, padding=1, groups=2, deform_groups=2)
    output = plain(features, offset)
    torch.testing.assert_close(output, torch.conv2d(features, plain.weight, None, 1, 1, 1, 2))
    output.sum().backward()
    assert not offset.grad[:, 0, 0].any()  # these samples are a pixel above the map
    assert offset.grad[:, 0, 1:, 1:].all()
    modulated = uncompiled.ModulatedDeformConv2dPack(4, 6, 3, stride=2)
    expected = torch.conv2d(features, modulated.weight / 2, modulated.bias, 2)
    torch.testing.assert_close(modulated(features), expected)


def test_deformable_attention_has_the_gradients_of_its_values(uncompiled):
    attend = uncompiled.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
    shapes, starts = torch.tensor([[3, 2], [1, 2]]), torch.tensor([0, 6])
    tensors = [
        torch.rand(size, dtype=torch.float64, requires_grad=True)
        for size in [(1, 8, 2, 2), (1, 3, 2, 2, 2, 2), (1, 3, 2, 2, 2)]
    ]
    assert torch.autograd.gradcheck(lambda x, *rest: attend(x, shapes, starts, *rest, 64), tensors)
    with pytest.raises(NotImplementedError, match="levels that do not follow"):
        attend(tensors[0], shapes, torch.tensor([2, 0]), *tensors[1:], 64)


MAP, ROIS, CLASSES = torch.ones(1, 1, 4, 4), torch.arange(5.0)[None], torch.tensor([0, 1, 4])


@each(
    ("call", "words"),
    [
        (lambda ops: ops.RoIPool(2)(MAP, ROIS), "roi_pool_forward: .* this op"),
        (lambda ops: ops.RoIAlign(2, pool_mode="max")(MAP, ROIS), "roi_align: .* pool_mode='max'"),
        (lambda ops: ops.roi_align(MAP.to("meta"), ROIS, 2), "roi_align: .* on meta"),
        (lambda ops: ops.nms(BOXES.half(), SCORES, 0.5), "nms: .* torch.float16"),
        (lambda ops: ops.nms(BOXES, SCORES, -1), "nms: .* iou_threshold=-1"),
        (lambda ops: ops.soft_nms(BOXES, -SCORES), "soft_nms: .* negative"),
        (lambda ops: ops.nms_rotated(ROIS, SCORES[:1], 0), "nms_rotated: .* iou_threshold=0"),
        (lambda ops: ops.bbox_overlaps(BOXES.int(), BOXES), "bbox_overlaps: .* torch.int32"),
        (lambda ops: ops.sigmoid_focal_loss(BOXES, CLASSES, 2, -1), "focal_loss: .* alpha=-1"),
        (lambda ops: ops.SigmoidFocalLoss(2, 0.5, BOXES[0])(BOXES, CLASSES), "background rows"),
    ],
)
def test_what_is_not_served_raises_by_name(uncompiled, call, words):
    with pytest.raises(NotImplementedError, match=f"{words}.*compiled mmcv._ext"):
        call(uncompiled)


def test_mmcv_can_describe_its_environment(uncompiled):
    assert import_module("mmcv.utils").collect_env()["MMCV Compiler"] == "n/a"


def test_names_imported_earlier_are_patched_and_restored(monkeypatch):
    module = import_module("mmcv.ops.roi_align")
    user = types.ModuleType("user")
    user.pool = original = module.roi_align
    monkeypatch.setitem(sys.modules, "user", user)
    with rcnn_ops.patch_mmcv():
        rcnn_ops.patch_mmcv().undo()  # it changed nothing
        assert user.pool is module.roi_align is not original
        assert pickle.loads(pickle.dumps(user.pool)) is user.pool
    assert user.pool is module.roi_align is original


@each(
    "name",
    [
        "roi_align",
        "roi_align_rotated",
        "sigmoid_focal_loss",
        "deform_conv2d",
        "modulated_deform_conv2d",
    ],
)
def test_parameters_and_defaults_are_mmcvs(name, is_compiled):
    if is_compiled and "deform" in name:
        pytest.skip("the patch leaves it to a compiled mmcv")

    def parameters(function):
        return [(one.name, one.default) for one in inspect.signature(function).parameters.values()]

    ops = import_module("mmcv.ops")
    forward = getattr(ops, name).__self__.forward
    with rcnn_ops.patch_mmcv():
        assert parameters(getattr(ops, name)) == parameters(forward)[1:]


def test_compiled_code_gives_the_same(ops):
    def detect(features, boxes, scores):
        dets, _ = ops.nms(boxes, scores, 0.4)
        return ops.RoIAlign(2)(features, torch.constant_pad_nd(dets[:, :4], [1, 0]))

    arguments = torch.randn(1, 2, 12, 12), BOXES, SCORES
    torch.testing.assert_close(
        torch.compile(detect, backend="eager")(*arguments), detect(*arguments)
    )
    pool = torch.compile(ops.RoIAlign(2), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(pool(MAP, ROIS), ops.RoIAlign(2)(MAP, ROIS))
