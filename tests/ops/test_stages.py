"""Proposals and post-processing."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rcnn_ops
from rcnn_ops import reference
from support import (
    FLOATS,
    NAN,
    SEEDS,
    assert_close,
    assert_same,
    boxes,
    channels_last,
    spoil,
    strided,
    with_gradients,
)

SIZES = [(100, 150), (80, 60)]


def compare_proposals(backend, objectness, deltas, *options):
    cells = [
        rcnn_ops.make_cell_anchors([16 << i], [0.5, 1, 2][: x.shape[1]])
        for i, x in enumerate(objectness)
    ]
    strides = [(4 << i, 5 << i) for i in range(len(cells))]
    arguments = objectness, deltas, cells, strides, SIZES[: len(objectness[0])], *options
    actual, expected = (
        backend(rcnn_ops.generate_proposals, *arguments),
        reference.generate_proposals(*arguments),
    )
    assert_close(actual, expected)
    if actual[0].dtype == torch.float32:
        assert_same(actual[0], expected[0])
    return actual


def test_proposals_hand_computed(backend):
    logits = torch.tensor([[[[2.0, 1, 0, -9]]]])  # anchors 0 and 1 overlap; 3 misses the top 3
    deltas = torch.zeros(1, 4, 1, 4)
    deltas[0, 0, 0, 2] = 1
    cell = torch.tensor([[-5.0, -5, 15, 5]])
    found, scores, counts = backend(
        rcnn_ops.generate_proposals, [logits], [deltas], [cell], [2], [(50, 30)], 3, 3
    )
    assert found.tolist() == [[[0, 0, 15, 5], [19, 0, 30, 5], [0, 0, 0, 0]]]
    assert_close(scores, torch.tensor([[0.880797, 0.5, 0]]))
    assert counts.tolist() == [2]


@given(
    seed=SEEDS,
    grids=st.lists(
        st.tuples(st.integers(1, 3), st.integers(0, 20), st.integers(1, 20)), min_size=1, max_size=4
    ),
    pre=st.integers(0, 150),
    post=st.integers(0, 100),
    least=st.sampled_from([0.0, 0.05, 0.6]),
    min_size=st.sampled_from([1e-3, 12.0]),
    dtype=st.sampled_from(FLOATS),
    layout=st.sampled_from([torch.clone, channels_last, strided]),
)
def test_proposals_match_reference(backend, seed, grids, pre, post, least, min_size, dtype, layout):
    torch.manual_seed(seed)
    objectness = [
        layout(spoil(torch.randn(2, *grid).round(decimals=1), 0.02).to(dtype)) for grid in grids
    ]
    deltas = [layout(spoil(torch.randn(2, 4 * a, h, w) / 2, 0.01).to(dtype)) for a, h, w in grids]
    compare_proposals(backend, objectness, deltas, pre, post, 0.6, least, min_size)


@pytest.mark.parametrize("logits", ["random", "equal", "mostly_nan", "best_are_sampled"])
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_proposals_from_a_large_level(backend, logits, layout):
    count = 3 * 60 * 50
    values = torch.zeros(count) if logits == "equal" else torch.randn(count)
    if logits == "mostly_nan":
        values[100:] = NAN
    if logits == "best_are_sampled":  # those from which the CPU kernel estimates its cut
        values[(torch.arange(100) * 0x9E3779B9 % 2**32 * count) >> 32] += 100
    objectness = layout(values.view(1, 60, 50, 3).permute(0, 3, 1, 2).contiguous())
    assert (
        compare_proposals(backend, [objectness], [torch.randn(1, 12, 60, 50) / 3], 300, 200)[2] > 9
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_proposals_merge_several_levels(backend, dtype):
    sides = 60, 30, 8
    objectness = [torch.randn(2, 3, n, n, dtype=dtype).round(decimals=2) for n in sides]
    deltas = [torch.randn(2, 12, n, n, dtype=dtype) / 3 for n in sides]
    compare_proposals(backend, objectness, deltas, 1000, 600, 0.8, 0.3)


def test_each_image_of_a_large_batch_has_its_own_size(backend):
    sizes = [(image + 1, image + 2) for image in range(70)]
    proposals = torch.tensor([0.0, 0, 99, 99]).expand(70, 1, 4)
    for form in (sizes, backend.move(torch.tensor(sizes))):
        inputs = torch.ones(70, 1, 2), torch.zeros(70, 1, 4), proposals
        found = rcnn_ops.postprocess_detections(*map(backend.move, inputs), form).boxes
        assert found[:, 0].tolist() == [[0, 0, width, height] for height, width in sizes]


def test_proposals_carry_no_gradient(backend):
    logits, deltas = (torch.randn(1, n, 3, 3, requires_grad=True) for n in (1, 4))
    cell = rcnn_ops.make_cell_anchors([8], [1])
    outputs = backend(
        rcnn_ops.generate_proposals, [logits], [deltas], [cell], [4], torch.tensor([[12, 12]])
    )
    assert not any(output.requires_grad for output in outputs)


def test_detections_hand_computed(backend):
    proposals = torch.tensor([[[0.0, 0, 10, 10], [1, 0, 11, 10], [0, 0, 0, 0]]])
    scores = torch.tensor([[[0.9, 0.5, 0.04], [0.9, 0.25, 0.75], [0, 1, 1]]])
    deltas = torch.zeros(1, 3, 12)
    deltas[0, 1, 8] = 1  # class 2 of the second box moves by a tenth of its width
    outputs = backend(
        rcnn_ops.postprocess_detections, scores, deltas, proposals, [(9, 99)], 0.05, 0.5, 3, 0
    )
    found = [[[2, 0, 12, 9], [0, 0, 10, 9], [0, 0, 0, 0]]]
    assert [one.tolist() for one in outputs] == [found, [[0.75, 0.5, 0]], [[2, 1, 0]], [2]]


@given(
    seed=SEEDS,
    rois=st.integers(0, 60),
    classes=st.integers(1, 20),
    per_class=st.booleans(),
    least=st.sampled_from([-1.0, 0.05, 0.3]),
    most=st.integers(0, 50),
    dtype=st.sampled_from(FLOATS),
)
def test_detections_match_reference(backend, seed, rois, classes, per_class, least, most, dtype):
    torch.manual_seed(seed)
    scores = spoil((torch.randn(2, rois, classes) * 2).softmax(-1), 0.01).to(dtype)
    deltas = spoil(torch.randn(2, rois, 4 * classes if per_class else 4), 0.01).to(dtype)
    proposals = boxes(2, rois) * (torch.rand(2, rois, 1) < 0.9)
    arguments = scores, strided(deltas), proposals, SIZES, least, 0.4, most
    compare = assert_close if dtype == torch.float64 else assert_same
    compare(
        backend(rcnn_ops.postprocess_detections, *arguments),
        reference.postprocess_detections(*arguments),
    )


@pytest.mark.parametrize("width", [4, 20])
def test_detections_are_differentiable(backend, width):
    def run(module, *inputs):
        def detect(*inputs):
            found, scores, *_ = module.postprocess_detections(*inputs, SIZES, 0.3)
            return torch.cat([found, scores[..., None]], -1)

        return with_gradients(detect, *inputs)

    inputs = torch.rand(2, 9, 5), torch.randn(2, 9, width), boxes(2, 9)
    assert_close(backend(run, rcnn_ops, *inputs), run(reference, *inputs))
