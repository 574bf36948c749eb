import pytest
import torch
from torch.utils._pytree import tree_leaves

import rcnn_ops
from detectors import make_detector
from examples_of_ops import Wrapper
from support import NAN, assert_close, boxes, grid_boxes, rois, spoil

onnxruntime = pytest.importorskip("onnxruntime")


def in_onnx_runtime(model):
    session = onnxruntime.InferenceSession(model)
    names = [one.name for one in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def in_openvino(model):
    core = pytest.importorskip("openvino").Core()
    compiled = core.compile_model(
        core.read_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    return lambda *arrays: compiled(arrays).to_tuple()


def compare(function, make_inputs, sizes=(30, 200, 1, 0), runtime=in_onnx_runtime, looser=1):
    """Exports at the first size, with it dynamic, and runs at all."""
    inputs = make_inputs(sizes[0])
    dynamic = tuple(
        {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(x.shape) if size == sizes[0]}
        for x in inputs
    )
    program = torch.onnx.export(
        (function if isinstance(function, Wrapper) else Wrapper(function)).eval(),
        inputs,
        dynamo=True,
        dynamic_shapes=(dynamic,),
        custom_translation_table=rcnn_ops.onnx_translations(),
        verbose=False,
    )
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    run = runtime(program.model_proto.SerializeToString())
    for size in sizes:
        inputs = make_inputs(size)
        actual = [torch.from_numpy(x) for x in run(*(x.numpy() for x in inputs))]
        assert_close(actual, tree_leaves(function(*inputs)), looser)


def test_iou_of_large_integers():
    def overlaps(a, b):
        return rcnn_ops.box_iou(a, b), rcnn_ops.paired_box_iou(a, a.flip(0), "giou")

    compare(overlaps, lambda n: (boxes(n).long() + 60_000_000, boxes(9).long() + 60_000_000))


def test_iou():
    def overlaps(a, b):
        forms = "box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"
        return [
            *(getattr(rcnn_ops, form)(a, b) for form in forms),
            *(rcnn_ops.paired_box_iou(a, a.flip(0), kind) for kind in ("ciou", "iof")),
        ]

    compare(overlaps, lambda n: (grid_boxes(n), torch.cat([boxes(9, extent=5), grid_boxes(9)])))


def test_nms():
    def suppress(all_boxes, scores, idxs):
        return [
            rcnn_ops.nms(all_boxes, scores, 0.3),
            rcnn_ops.batched_nms(all_boxes, scores, idxs, 0.5),
            rcnn_ops.batched_nms(all_boxes, scores, idxs, 0.5, max_output=7),
        ]

    def make_inputs(n):
        scores = spoil(torch.randn(n).round(decimals=1))
        return spoil(grid_boxes(n), 0.01, (NAN,)), scores, torch.randint(3, (n,)) * 2**40

    compare(suppress, make_inputs)


def test_roi_ops():
    def pool(features, regions):
        return [
            rcnn_ops.roi_pool(features, regions, (3, 2), 0.5),
            rcnn_ops.roi_align(features, regions, (3, 2), 0.5),
            rcnn_ops.roi_align(features, regions, 4, 0.5, 2, True),
        ]

    def make_inputs(n):
        regions = rois(n, 2, 20, 24)
        regions[5:6, 0], regions[6:7, 3] = -1, NAN
        return torch.randn(2, 3, 10, 12), regions

    compare(pool, make_inputs)


@pytest.mark.parametrize("runtime", [in_onnx_runtime, in_openvino])
def test_nms_at_the_ends_of_the_thresholds_range(runtime):
    def suppress(all_boxes, scores):
        return [rcnn_ops.nms(all_boxes, scores, threshold) for threshold in (0.0, 1.0)]

    compare(suppress, lambda n: (grid_boxes(n), torch.rand(n)), (30, 200), runtime)


def test_padded_nms_and_decoding():
    def stages(all_boxes, scores, idxs, deltas):
        return [
            rcnn_ops.nms_padded(all_boxes, scores, 0.3, 9),
            rcnn_ops.nms_padded(all_boxes, scores, 0.3, 40, idxs, 0.5),
            rcnn_ops.decode_boxes(deltas, all_boxes, (10, 10, 5, 5), 0.1),
        ]

    def make_inputs(n):
        idxs = torch.randint(3, (2, n), dtype=torch.int32)
        return boxes(2, n), spoil(torch.rand(2, n)), idxs, torch.randn(2, n, 12)

    compare(stages, make_inputs)


def test_proposals():
    cells = [rcnn_ops.make_cell_anchors([size]) for size in (16, 32)]

    def propose(logits, deltas):
        pyramid = ([x, x[..., ::2, 1::2]] for x in (logits, deltas))
        strides, sizes = [(4, 5), 9], [(40, 150), (30, 90)]
        return rcnn_ops.generate_proposals(*pyramid, cells, strides, sizes, 70, 50, 0.6, 0.4, 3.0)

    def make_inputs(n):
        logits = spoil(torch.randn(2, 3, 9, n).round(decimals=1), 0.02, (NAN,))
        return logits, torch.randn(2, 12, 9, n)

    compare(propose, make_inputs, (30, 41, 2))


@pytest.mark.parametrize("width", [4, 20])
def test_detections(width):
    def detect(scores, deltas, proposals):
        sizes = [(90, 120), (60, 50)]
        return rcnn_ops.postprocess_detections(scores, deltas, proposals, sizes, 0.6, 0.4, 25, 2.0)

    def make_inputs(n):
        proposals = boxes(2, n)
        proposals[:, 3::4] = 7  # padding
        return torch.rand(2, n, 5), torch.randn(2, n, width), proposals

    compare(detect, make_inputs)


def test_pyramid():
    def pool(features, regions):
        levels = [features, features[..., ::2, ::2] + 1, features[..., ::4, ::4] + 2]
        return rcnn_ops.multiscale_roi_align(levels, regions, 2, [0.5, 0.25, 0.125], 2, True, 9, 2)

    def make_inputs(n):
        regions = rois(n, 2, 40, 48)
        regions[5:6, 0], regions[6:7, 3] = -1, NAN
        return torch.randn(2, 3, 20, 24), regions

    compare(pool, make_inputs)


def test_an_accelerated_faster_rcnn():
    def features(x):  # without the backbone's noise, whose large sines each runtime rounds its way
        stages = enumerate(model.backbone.stages)
        return model.backbone.pyramid({str(i): (x := stage(x)) for i, stage in stages})

    model = rcnn_ops.accelerate(make_detector()).eval().requires_grad_(False)
    model.backbone.forward = features
    whole = Wrapper(lambda first, second: model([first, second]))
    whole.model = model
    compare(whole, lambda _: tuple(torch.rand(3, 96, 128) for _ in "ab"), (0, 0), looser=10)
