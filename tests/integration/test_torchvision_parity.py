"""The same answers and signatures as torchvision.ops."""

import inspect

import pytest
import torch
import torchvision
from torchvision.models.detection import _utils, anchor_utils, image_list

import rcnn_ops
from support import assert_close, assert_same, boxes, needs_torchscript, rois, with_gradients

OVERLAPS = [f"{kind}box_iou" for kind in ("", "generalized_", "distance_", "complete_")]
LOSSES = [f"{name}_loss" for name in OVERLAPS[1:]]


def calls():
    a, b, scores, features = boxes(200), boxes(200), torch.rand(200), torch.randn(2, 5, 20, 30)
    regions = rois(40, 2, 80, 120)
    return {
        **dict.fromkeys(OVERLAPS + LOSSES, (a, b)),
        "nms": (a, scores, 0.4),
        "batched_nms": (a.round(), scores, torch.randint(5, (200,)), 0.4),
        "box_area": (a, "xywh"),
        "box_convert": (a, "cxcywh", "xywh"),
        "clip_boxes_to_image": (a, (60, 90)),
        "remove_small_boxes": (a, 15.0),
        "roi_align": (features, regions, (7, 5), 0.25),
        "roi_pool": (features, [a[:9], b[:9]], 7, 0.25),
    }


@pytest.mark.parametrize("name", calls())
def test_values(backend, name):
    arguments = calls()[name]
    exact = name in ("box_iou", "roi_pool")
    (assert_same if exact else assert_close)(
        backend(getattr(rcnn_ops, name), *arguments), getattr(torchvision.ops, name)(*arguments)
    )


@pytest.mark.parametrize("name", calls())
@needs_torchscript
def test_scripts(name):
    arguments, function = calls()[name], getattr(rcnn_ops, name)
    assert_same(torch.jit.script(function)(*arguments), function(*arguments))


@pytest.mark.parametrize("name", [*calls(), "RoIAlign", "RoIPool", "MultiScaleRoIAlign"])
def test_signatures(name):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (rcnn_ops, torchvision.ops)
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("name", OVERLAPS + LOSSES)
@pytest.mark.parametrize("scale", [1, 1e-4])  # small enough for the losses' eps to matter
def test_overlap_gradients(backend, name, scale):
    a, b = boxes(60, extent=40).double() * scale, boxes(60, extent=40).double() * scale
    b[:20, ::2] = a[:20, ::2]  # ties
    expected = with_gradients(getattr(torchvision.ops, name), a, b)
    assert_close(backend(with_gradients, getattr(rcnn_ops, name), a, b), expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [("roi_pool", ()), *(("roi_align", (r, a)) for r in (-1, 2, 3) for a in (False, True))],
)
def test_roi_gradients(backend, name, options):
    def run(module, features, regions):
        return with_gradients(
            lambda x: getattr(module, name)(x, regions, 7, 0.25, *options), features
        )

    inputs = torch.randn(2, 5, 20, 30), rois(60, 2, 80, 120).round()
    assert_close(backend(run, rcnn_ops, *inputs), run(torchvision.ops, *inputs))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RoIAlign", (3, 0.25, 2)),
        ("RoIPool", ((3, 2), 1)),
        ("MultiScaleRoIAlign", (["a", "b"], 3, 2)),
    ],
)
@pytest.mark.parametrize("scripted", [False, pytest.param(True, marks=needs_torchscript)])
def test_modules_match(name, options, scripted):
    features = torch.randn(2, 3, 40, 40, requires_grad=True)
    arguments = features, [boxes(9, size=300), boxes(5, size=300)]
    if name == "MultiScaleRoIAlign":
        arguments = {"a": features, "b": features[..., ::2, ::2]}, arguments[1], [(300, 320)] * 2
    ours, theirs = (getattr(module, name)(*options) for module in (rcnn_ops, torchvision.ops))
    outputs = [
        module(*arguments) for module in (theirs, torch.jit.script(ours) if scripted else ours)
    ]
    results = [(x, *torch.autograd.grad(x.sum(), features, retain_graph=True)) for x in outputs]
    assert_close(results[1], results[0])


@pytest.mark.parametrize("by_jit", [False, pytest.param(True, marks=needs_torchscript)])
def test_modules_trace(by_jit):
    arguments = torch.randn(1, 2, 9, 9), rois(4, 1, 9, 9)
    for module in (rcnn_ops.RoIAlign(2, 1.0, 2), rcnn_ops.RoIPool(2, 1.0)):
        traced = torch.jit.trace(module, arguments) if by_jit else torch.fx.symbolic_trace(module)
        assert_same(traced(*arguments), module(*arguments))


def test_targets():
    sizes, ratios = ((32, 40), (64, 80)), ((0.5, 1.0, 2.0),) * 2
    images, grids = (
        image_list.ImageList(torch.ones(1, 3, 200, 160), [(200, 160)]),
        [(25, 20), (13, 10)],
    )
    (anchors,) = anchor_utils.AnchorGenerator(sizes, ratios)(images, [torch.ones(g) for g in grids])
    cells = [rcnn_ops.make_cell_anchors(own) for own in sizes]
    assert_same(rcnn_ops.generate_anchors(cells, grids, [8, (15, 16)]), anchors)

    truths = boxes(9)
    matches = _utils.Matcher(0.7, 0.3, True)(torchvision.ops.box_iou(truths, anchors))
    assert_same(rcnn_ops.match_boxes(truths, anchors, 0.7, 0.3, True), matches)

    coder, deltas = _utils.BoxCoder((10, 10, 5, 5)), torch.randn(9, 12) * 9
    assert_close(
        rcnn_ops.encode_boxes(truths, anchors[:9], coder.weights),
        coder.encode_single(truths, anchors[:9]),
    )
    assert_close(
        rcnn_ops.decode_boxes(deltas, truths, coder.weights), coder.decode_single(deltas, truths)
    )
