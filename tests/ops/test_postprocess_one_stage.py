from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rcnn_ops
from benchmarks.checks import assert_close_when_trimmed
from benchmarks.workloads.postprocess_one_stage import FCOS_HEAD, RETINANET, SSDLITE
from rcnn_ops import reference
from support import FLOATS, INF, NAN, SEEDS, assert_close, boxes, misaligned, spoil, strided

STYLES = ["retinanet", "fcos", "ssd"]
SIZES = [(90, 120), (130, 70)]


def head(style, level_sizes, classes, dtype=torch.float32, layout=lambda tensor: tensor):
    """The arguments for two images. Levels are cut from one tensor, as torchvision's are."""

    def levels(width, scale):
        whole = (scale * torch.randn(2, sum(level_sizes), width)).to(dtype)
        return [layout(level) for level in whole.split(level_sizes, 1)]

    arguments = {
        "logits": levels(classes, 1.5),
        "deltas": levels(4, 0.4),
        "anchors": [layout(boxes(count)) for count in level_sizes],
        "image_sizes": SIZES,
    }
    if style == "fcos":
        distances = [level + 0.5 for level in arguments["deltas"]]
        return arguments | {"centerness": levels(1, 1), "coding": "distances", "deltas": distances}
    return arguments | ({"activation": "softmax"} if style == "ssd" else {})


def assert_matches_reference(backend, **arguments):
    expected = reference.postprocess_one_stage(**arguments)
    assert_close(backend(rcnn_ops.postprocess_one_stage, **arguments), expected)
    return expected


def test_hand_computed(backend):
    anchors = torch.tensor([[0, 0, 10, 10], [1, 0, 11, 10]])
    logits, deltas = torch.tensor([[[INF, -9.0], [1.0, 0.0]]]), torch.zeros(1, 2, 4)
    found = backend(
        rcnn_ops.postprocess_one_stage, logits, deltas, anchors, [(8, 20)], max_detections=3
    )
    assert found.boxes.tolist() == [[[0, 0, 10, 8], [1, 0, 11, 8], [0, 0, 0, 0]]]
    assert found.scores.tolist() == [[1, 0.5, 0]]
    assert found.labels.tolist() == [[0, 1, 0]]
    assert found.counts.tolist() == [2]


@given(
    seed=SEEDS,
    style=st.sampled_from(STYLES),
    level_sizes=st.lists(st.integers(0, 60), min_size=1, max_size=3),
    classes=st.integers(2, 4),
    threshold=st.sampled_from([-1, 0, 0.3, 0.8, 1]),
    top_n=st.sampled_from([0, 1, 7, 1000]),
    most=st.sampled_from([0, 5, 200]),
    layout=st.sampled_from([lambda tensor: tensor, misaligned, strided]),
)
def test_matches_reference(
    backend, seed, style, level_sizes, classes, threshold, top_n, most, layout
):
    torch.manual_seed(seed)
    assert_matches_reference(
        backend,
        **head(style, level_sizes, classes, torch.float64, layout),
        score_threshold=threshold,
        pre_nms_top_n=top_n,
        max_detections=most,
        weights=(2, 1, 3, 4),
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("style", STYLES)
def test_dtypes_on_levels_of_several_slices(backend, style, dtype):
    arguments = head(style, [17_000 if style == "ssd" else 6000, 50], 3, dtype)
    *_, counts = assert_matches_reference(backend, **arguments, pre_nms_top_n=40, nms_threshold=0.9)
    assert counts.min() > 60


@pytest.mark.parametrize("name", ["deltas", "centerness"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_mixed_dtypes(backend, name, dtype):
    arguments = head("fcos", [30, 9], 3)
    arguments[name] = [level.to(dtype) for level in arguments[name]]
    assert_matches_reference(backend, **arguments)


@pytest.mark.parametrize(
    ("dtype", "anchors", "top_n"),
    [(torch.float32, 50_000, 4000), (torch.float64, 35_000, 2000), (torch.float32, 18_000, 17_000)],
    ids=["two rounds", "two rounds of float64", "more than a slice"],
)
def test_ties_go_to_the_first_anchors(backend, dtype, anchors, top_n):
    """Each box has its anchor's number, and none is suppressed: the result is the selection."""
    logits = torch.randint(-4, 1, (1, anchors, 1)).to(dtype)
    logits[0, ::50] = 2 + torch.rand(anchors // 50, 1).round(decimals=2)
    numbered = torch.arange(anchors)[:, None] + torch.tensor([0, 0, 1, 1])
    found = backend(
        rcnn_ops.postprocess_one_stage,
        *(logits, torch.zeros(1, anchors, 4), numbered, [(anchors, anchors)]),
        score_threshold=0,
        max_detections=top_n + 1,
        pre_nms_top_n=top_n,
    )
    assert found.counts.item() == top_n
    expected = logits.flatten().argsort(descending=True, stable=True)[:top_n]
    assert found.boxes[0, :top_n, 0].long().equal(expected)


@pytest.mark.parametrize("style", STYLES)
def test_nan_is_never_detected(backend, style):
    arguments = head(style, [700, 20], 3)
    for name in ("logits", "deltas", "centerness"):
        if name in arguments:
            arguments[name] = [spoil(level, 0.1, [NAN]) for level in arguments[name]]
    found_boxes, scores, _, counts = assert_matches_reference(
        backend, **arguments, pre_nms_top_n=30
    )
    assert found_boxes.isfinite().all()
    assert scores.isfinite().all()
    assert counts.all()


@pytest.mark.parametrize(
    ("shape", "activation"),
    [
        ((0, 5, 3), "sigmoid"),
        ((2, 0, 3), "softmax"),
        ((2, 5, 0), "sigmoid"),
        ((2, 5, 1), "softmax"),
    ],
)
def test_nothing_to_detect(backend, shape, activation):
    images, anchors, _ = shape
    tensors = torch.ones(shape), torch.ones(images, anchors, 4), boxes(anchors)
    found = backend(rcnn_ops.postprocess_one_stage, *tensors, SIZES[:images], activation=activation)
    assert found.boxes.shape == (images, 100, 4)
    assert not any(one.any() for one in found)


@pytest.mark.parametrize("detector", [RETINANET, FCOS_HEAD, SSDLITE], ids=STYLES)
def test_matches_torchvision(backend, detector):
    levels = [3000] if detector is SSDLITE else [6000, 1500, 40]
    detector = replace(detector, level_sizes=levels, pre_nms_top_n=30)
    tensors = detector.inputs(images=2, classes=6)
    found = backend(detector.ours, *tensors)
    assert found.counts.min() > 20
    assert_close_when_trimmed(found, detector.peer(*tensors))


def test_a_gradient_is_refused():
    logits = torch.ones(2, 5, 3, requires_grad=True)
    found = rcnn_ops.postprocess_one_stage(logits, torch.ones(2, 5, 4), boxes(5), SIZES)
    with pytest.raises(RuntimeError, match="derivatives of postprocess_one_stage"):
        found.scores.sum().backward()


@pytest.mark.parametrize(
    ("error", "change", "message"),
    [
        (RuntimeError, {"logits": []}, "logits is empty"),
        (RuntimeError, {"logits": torch.ones(2, 5)}, "logits has shape [2, 5], expected [*, *, *]"),
        (RuntimeError, {"deltas": torch.ones(2, 4, 4)}, "[2, 4, 4], expected [2, 5, 4]"),
        (RuntimeError, {"anchors": [boxes(5)] * 2}, "anchors have 1 and 2 levels, expected 1"),
        (RuntimeError, {"centerness": torch.ones(2, 5)}, "[2, 5], expected [2, 5, 1]"),
        (RuntimeError, {"image_sizes": SIZES[:1]}, "image_sizes has shape [1, 2], expected [2, 2]"),
        (ValueError, {"activation": "relu"}, "activation is 'relu', expected 'sigmoid' or"),
        (ValueError, {"activation": "softmax"}, "centerness is given, expected None"),
        (ValueError, {"coding": "ltrb"}, "coding is 'ltrb', expected 'deltas' or"),
        (ValueError, {"pre_nms_top_n": -1}, "pre_nms_top_n is -1"),
    ],
)
def test_errors(error, change, message):
    with pytest.raises(error) as raised:
        rcnn_ops.postprocess_one_stage(**head("fcos", [5], 3) | change)
    assert message in str(raised.value)
