import pytest
import torch

import rcnn_ops
from examples_of_ops import Wrapper
from support import NAN, assert_close, boxes, grid_boxes, rois, spoil

onnxruntime = pytest.importorskip("onnxruntime")


def compare(function, make_inputs, sizes=(30, 200, 1, 0)):
    """Exports at the first size, with it dynamic, and runs at all."""
    inputs = make_inputs(sizes[0])
    dynamic = tuple({0: torch.export.Dim.DYNAMIC} if len(x) == sizes[0] else {} for x in inputs)
    program = torch.onnx.export(
        Wrapper(function).eval(),
        inputs,
        dynamo=True,
        dynamic_shapes=(dynamic,),
        custom_translation_table=rcnn_ops.onnx_translations(),
        verbose=False,
    )
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for size in sizes:
        inputs = make_inputs(size)
        feed = {one.name: x.numpy() for one, x in zip(session.get_inputs(), inputs, strict=True)}
        assert_close([torch.from_numpy(x) for x in session.run(None, feed)], function(*inputs))


def test_iou():
    def overlaps(a, b):
        forms = "box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"
        return [
            *(getattr(rcnn_ops, form)(a, b) for form in forms),
            rcnn_ops.paired_box_iou(a, a.flip(0), "ciou"),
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
