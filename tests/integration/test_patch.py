"""The patch's reach and its undoing, and torch's compilers around it."""

import inspect
import pickle
import sys

import numpy as np
import pytest
import torch
from torchvision import ops, tv_tensors
from torchvision.ops import box_iou, nms

import rcnn_ops
from detectors import detections, losses_and_gradients, make_batch, make_detector, ops_called
from examples_of_ops import Wrapper
from native_builds import run
from rcnn_ops.integration import served_by_patch
from support import NAN, assert_close, boxes, channels_last, needs_torchscript, rois, with_gradients


def our_ops(function, *arguments):
    called = ops_called(function, *arguments)
    return {op.removeprefix("rcnn_ops::") for op in called if op.startswith("rcnn_ops::")}


def suppress_and_measure():
    return nms(boxes(3), torch.rand(3), iou_threshold=0.5), box_iou(boxes(3), boxes(2))


@pytest.mark.filterwarnings("error:(?s).*kernel")  # torch warns of one that is overridden
def test_reaches_names_imported_earlier_and_is_reversible():
    signature, source = inspect.signature(box_iou), inspect.getsource(box_iou)
    for _ in range(2):
        with rcnn_ops.patch_torchvision() as patch:
            assert (inspect.signature(box_iou), inspect.getsource(box_iou)) == (signature, source)
            assert pickle.loads(pickle.dumps(box_iou)) is box_iou
            rcnn_ops.patch_torchvision().undo()
            assert our_ops(suppress_and_measure) == {"nms", "box_iou"}
        assert our_ops(suppress_and_measure) == set()
    with rcnn_ops.patch_torchvision():
        patch.undo()  # an earlier one's
        assert our_ops(suppress_and_measure) == {"nms", "box_iou"}


@pytest.mark.parametrize("kind", ["FasterRCNN", "MaskRCNN"])
def test_a_detector_built_earlier_gives_the_same_on_our_kernels(kind):
    model, (images, targets) = make_detector(kind).double(), make_batch(dtype=torch.float64)
    expected = detections(model, images), losses_and_gradients(model, images, targets)
    with rcnn_ops.patch_torchvision():
        copy = pickle.loads(pickle.dumps(model))
        actual = detections(copy, images), losses_and_gradients(copy, images, targets)
        called = ops_called(losses_and_gradients, model, images, targets)
    assert_close(actual, expected, looser=20)
    assert {
        f"rcnn_ops::{op}" for op in ("nms", "box_iou", "roi_align", "roi_align_backward")
    } <= called
    assert not any(op.startswith("torchvision::") for op in called)


def quantized(*tensors):
    return [torch.quantize_per_tensor(x, 1.0, 0, torch.quint8) for x in tensors]


ODD_CALLS = {
    "an array for a size": lambda: ops.roi_align(
        torch.rand(1, 2, 9, 9), rois(3, 1, 9, 9), np.array([2, 3])
    ),
    "one box": lambda: ops.box_iou(boxes(), boxes(3)),
    "nothing to suppress": lambda: ops.batched_nms(torch.empty(0), None, None, None),
    "quantized": lambda: ops.nms(*quantized(boxes(9), torch.rand(9) * 99), 0.5),
    "meta": lambda: ops.roi_pool(torch.ones(1, 1, 4, 4).to("meta"), rois(2, 1, 4, 4).to("meta"), 2),
    "a subclass": lambda: ops.box_iou(
        tv_tensors.BoundingBoxes(boxes(2), format="xyxy", canvas_size=(9, 9)), boxes(2)
    ),
    "beyond our limits": lambda: ops.roi_align(torch.rand(1, 1, 4, 4), [boxes(1)], 1, 0.1, 1025),
    "NaN scores": lambda: ops.nms(boxes(1).expand(3, 4), torch.tensor([torch.inf, NAN, NAN]), 0.5),
}


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize("name", ODD_CALLS)
def test_odd_calls_give_torchvisions_result(name):
    expected = ODD_CALLS[name]()
    torch.manual_seed(0)
    with rcnn_ops.patch_torchvision():
        actual = ODD_CALLS[name]()
    torch.testing.assert_close(actual, expected)


def test_an_iou_at_the_threshold_follows_torchvisions_rule(backend):
    pair, scores = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 2]]), torch.tensor([0.9, 0.8])
    with rcnn_ops.patch_torchvision():
        kept = backend(nms, pair, scores, 0.2).tolist()
        assert backend(rcnn_ops.nms, pair, scores, 0.2).tolist() == [0, 1]
    assert kept == backend(nms, pair, scores, 0.2).tolist()
    assert kept == ([0] if backend.device == "cpu" else [0, 1])


@pytest.mark.skipif(not hasattr(torch.ops.torchvision, "box_iou_rotated"), reason="old torchvision")
@pytest.mark.parametrize("fmt", ["cxcywhr", "xywhr", "xyxyxyxy"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rotated_iou(fmt, dtype):
    rotated = torch.rand(2, 9, 5, dtype=dtype) * torch.tensor([30, 30, 30, 30, 180]) + 5
    arguments = *(ops.box_convert(one, "cxcywhr", fmt) for one in rotated), fmt
    expected = box_iou(*arguments)
    with rcnn_ops.patch_torchvision():
        assert_close(box_iou(*arguments), expected, looser=20)
        assert our_ops(box_iou, *arguments) == {"box_iou_rotated"}
        same = torch.tensor([[873.0, 842, 143, 137, -71], [873, 842, 137, 143, 19]])
        assert_close(box_iou(same, same, "cxcywhr"), torch.ones(2, 2))  # torchvision gives 0.72


@pytest.mark.filterwarnings("ignore:(?s).*Overriding")
def test_what_a_later_torchvision_adds_goes_on_to_it(monkeypatch):
    later = {"__name__": "torchvision.ops.boxes"}
    exec("def distance_box_iou(boxes1, boxes2, eps=1e-7, mode='new'): return mode", later)
    monkeypatch.setattr(ops, "distance_box_iou", later["distance_box_iou"])
    monkeypatch.delattr(ops, "complete_box_iou")
    monkeypatch.setitem(served_by_patch.KERNELS, "an_op_that_is_gone", None)
    rotated_nms = torch.library.Library("torchvision", "IMPL")
    rotated_nms.impl("nms", lambda *_: torch.tensor([7]), "CPU", allow_override=True)
    try:
        with rcnn_ops.patch_torchvision():
            assert ops.distance_box_iou(boxes(2), boxes(2)) == "new"
            assert nms(torch.rand(2, 5), torch.rand(2), 0.5).tolist() == [7]
    finally:
        del rotated_nms


def test_someone_elses_replacement_is_still_called(monkeypatch):
    monkeypatch.setattr(ops, "generalized_box_iou", lambda boxes1, boxes2: "theirs")
    with rcnn_ops.patch_torchvision():
        assert ops.generalized_box_iou(boxes(2), boxes(2)) == "theirs"


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_results_keep_torchvisions_layout(name):
    with rcnn_ops.patch_torchvision():
        pooled = getattr(ops, name)(channels_last(torch.ones(1, 4, 5, 5)), rois(2, 1, 5, 5), 2)
    assert pooled.is_contiguous()


@pytest.mark.parametrize("size", [2, np.int64(2)])
def test_a_bad_batch_index_does_not_reach_torchvision(size):
    with rcnn_ops.patch_torchvision(), pytest.raises(RuntimeError, match="batch index 1"):
        ops.roi_align(torch.ones(1, 1, 4, 4), torch.ones(1, 5), size)


@pytest.mark.parametrize("name", ["generalized_box_iou", "complete_box_iou_loss"])
def test_every_kind_of_derivative(name):
    def derivatives(first):
        def total(a):
            # The second boxes depend on the first, and the result is changed in place.
            return getattr(ops, name)(a, a.flip(0) * 1.1).mul_(2).square().sum()

        return (
            with_gradients(total, first),
            torch.autograd.functional.hessian(total, first),
            torch.autograd.functional.jacobian(total, first, vectorize=True),
            torch.func.grad(total)(first),
            torch.func.jvp(total, (first,), (first.flip(1),)),
        )

    first = boxes(3, extent=20, dtype=torch.float64)
    expected = derivatives(first)
    with rcnn_ops.patch_torchvision():
        assert_close(derivatives(first), expected, looser=100)


def detect(features, regions, scores):
    corners = regions[:, 1:]
    kept = nms(corners, scores, 0.5)
    pooled = ops.roi_align(features, regions, [2, 2]) + ops.roi_pool(features, regions, [2, 2])
    return pooled[kept].sum((1, 2, 3)) + box_iou(corners, corners)[kept].sum(1)


def detected(function):
    torch.manual_seed(0)
    regions, scores = rois(9, 1, 9, 9), torch.rand(9)
    return with_gradients(lambda maps: function(maps, regions, scores), torch.rand(1, 2, 9, 9))


EXAMPLE = torch.rand(1, 2, 9, 9), rois(9, 1, 9, 9), torch.rand(9)
CONVERTERS = {
    "compile": lambda: torch.compile(detect, fullgraph=True, backend="aot_eager"),
    "export": lambda: torch.export.export(Wrapper(detect), EXAMPLE).module(),
    "script": lambda: torch.jit.script(detect),
    "trace": lambda: torch.jit.trace(detect, EXAMPLE),
}


@pytest.mark.parametrize(
    "name",
    [
        "compile",
        "export",
        *(pytest.param(name, marks=needs_torchscript) for name in ("script", "trace")),
    ],
)
@pytest.mark.parametrize("first", ["before the patch", "under the patch"])
def test_converts_before_under_and_after_the_patch(name, first):
    torch.compiler.reset()
    expected, convert = detected(detect), CONVERTERS[name]
    versions = [convert()] if first == "before the patch" else []
    for version in versions:
        assert_close(detected(version), expected)
    with rcnn_ops.patch_torchvision():
        versions.append(convert())
        for version in versions:
            assert_close(detected(version), expected)
            assert our_ops(detected, version) == {
                *("nms", "roi_align", "roi_align_backward", "roi_pool", "roi_pool_backward")
            }
    for version in [*versions, convert()]:
        assert_close(detected(version), expected)
        assert our_ops(detected, version) == set()


@pytest.mark.parametrize("name", ["box_iou", "generalized_box_iou_loss", "batched_nms"])
def test_torchvisions_own_functions_compile_around_the_patch(name):
    torch.compiler.reset()
    function, many = getattr(ops, name), boxes(1001)  # so many that `batched_nms` breaks the graph
    arguments = many, many.flip(0)
    if name == "batched_nms":
        arguments = many, torch.rand(1001), torch.arange(1001) % 2, 0.5
    expected, compiled = function(*arguments), torch.compile(function, backend="eager")
    with rcnn_ops.patch_torchvision():
        assert_close(compiled(*arguments), expected)
    assert_close(compiled(*arguments), expected)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_graph_is_as_without_the_patch(strict):
    def code():
        return torch.export.export(Wrapper(detect), EXAMPLE, strict=strict).graph_module.code

    expected = code()
    with rcnn_ops.patch_torchvision():
        assert code() == expected


def test_exports_to_onnx_without_our_translations():
    def align_the_best(features, regions, scores):
        return ops.roi_align(features, regions[nms(regions[:, 1:], scores, 0.5)], 2)

    with rcnn_ops.patch_torchvision():
        program = torch.export.export(Wrapper(align_the_best), EXAMPLE)
        model = torch.onnx.export(program, verbose=False).model_proto
    assert {"NonMaxSuppression", "RoiAlign"} <= {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("in_the_parent", ["suppress()", "torch.rand(1 << 20).exp()"])
def test_a_forked_pool_does_not_hang(in_the_parent):
    script = f"""
import multiprocessing, torch, torchvision, rcnn_ops
torch.set_num_threads(2)
rcnn_ops.patch_torchvision()
boxes, scores = torch.rand(900, 4).cumsum(1), torch.rand(900)
def suppress():
    torchvision.ops.box_iou(boxes, boxes)
    return torchvision.ops.batched_nms(boxes, scores, torch.arange(900) % 9, 0.5).tolist()
def in_the_child():
    torch.rand(1 << 20).exp()
    return suppress()
{in_the_parent}
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(in_the_child).get(timeout=60) == suppress())
"""
    assert run(sys.executable, "-c", script).stdout == "True\n"
