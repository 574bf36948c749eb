"""Anchors, matching, sampling and box coding."""

import functools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rcnn_ops
from rcnn_ops import reference
from support import (
    FLOATS,
    INF,
    SEEDS,
    assert_close,
    assert_same,
    boxes,
    grid_boxes,
    spoil,
    strided,
    with_gradients,
)


def test_anchors_hand_computed():
    cell = rcnn_ops.make_cell_anchors([8, 16], [0.25, 1])
    assert cell.tolist() == [[-8, -2, 8, 2], [-16, -4, 16, 4], [-4, -4, 4, 4], [-8, -8, 8, 8]]
    anchors = rcnn_ops.generate_anchors([cell[2:3], cell[2:]], [(2, 2), (1, 1)], [(10, 20), 8])
    first = [[-4, -4, 4, 4], [16, -4, 24, 4], [-4, 6, 4, 14], [16, 6, 24, 14]]
    assert anchors.tolist() == first + cell[2:].tolist()


def test_anchors_stay_exact_under_autocast():
    cell = rcnn_ops.make_cell_anchors([6], [1]).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        assert rcnn_ops.generate_anchors([cell], [(2, 2)], [1027])[-1].tolist() == [
            1024,
            1024,
            1030,
            1030,
        ]


def test_matching_hand_computed(backend):
    truths = torch.tensor([[0.0, 0, 10, 10], [50, 0, 60, 10]])
    anchors = torch.tensor(
        [[0.0, 0, 10, 7], [0, 0, 10, 3], [0, 0, 10, 2], [50, 0, 51, 10], [59, 0, 60, 10]]
    )
    assert backend(rcnn_ops.match_boxes, truths, anchors, 0.7, 0.3).tolist() == [0, -2, -1, -1, -1]
    assert backend(rcnn_ops.match_boxes, truths, anchors, 0.7, 0.3, True).tolist() == [
        0,
        -2,
        -1,
        1,
        1,
    ]
    assert backend(rcnn_ops.match_boxes, truths[:0], anchors, 0.0, 0.0, True).tolist() == [-1] * 5


def test_a_truth_that_overlaps_nothing_rescues_no_anchor(backend):
    anchors = torch.tensor([[0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]])
    truths = torch.tensor([[0, 0, 10, 10], [90, 90, 95, 95]])
    assert backend(rcnn_ops.match_boxes, truths, anchors, 0.7, 0.3, True).tolist() == [0, -1, -1]


@given(
    seed=SEEDS,
    truths=st.integers(0, 300),
    count=st.integers(0, 700),
    thresholds=st.sampled_from([(0.7, 0.3), (0.5, 0.5), (0.0, 0.0)]),
    rescue=st.booleans(),
    dtype=st.sampled_from(FLOATS),
)
def test_matching_matches_reference(backend, seed, truths, count, thresholds, rescue, dtype):
    torch.manual_seed(seed)
    make = grid_boxes if seed % 2 else boxes
    arguments = *(spoil(make(n), 0.01).to(dtype) for n in (truths, count)), *thresholds, rescue
    assert_same(backend(rcnn_ops.match_boxes, *arguments), reference.match_boxes(*arguments))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("truths", "count"), [(300, 600), (9, 600), (300, 2**15 + 1)])
def test_matching_many_truths_with_ties(backend, truths, count, dtype):
    gt_boxes = boxes(truths, extent=600, size=9, dtype=dtype).round()
    gt_boxes[-4:] = gt_boxes[:4]
    anchors = boxes(count, extent=600, size=9, dtype=dtype).round()
    arguments = gt_boxes, anchors[anchors[:, 0].argsort()], 0.5, 0.2, True
    assert_same(backend(rcnn_ops.match_boxes, *arguments), reference.match_boxes(*arguments))


def test_matching_a_pyramid_of_anchors(backend):
    cells = [rcnn_ops.make_cell_anchors([size]) for size in (32, 128)]
    anchors = rcnn_ops.generate_anchors(cells, [(40, 60), (10, 15)], [8, 32])
    arguments = boxes(40, extent=400, size=150).round(), anchors, 0.7, 0.3, True
    assert_same(backend(rcnn_ops.match_boxes, *arguments), reference.match_boxes(*arguments))


@pytest.mark.parametrize(
    ("positives", "background", "expected"),
    [(50, 50, (4, 12)), (2, 50, (2, 14)), (50, 3, (4, 3)), (0, 0, (0, 0))],
)
def test_sampling_is_balanced(positives, background, expected):
    matches = torch.tensor([3] * positives + [-2] * 9 + [-1] * background).expand(2, -1)
    indices, is_positive = rcnn_ops.sample_boxes(matches, 16, 0.25)
    for row, flags in zip(indices, is_positive, strict=True):
        drawn = row[: sum(expected)]
        assert matches[0, drawn].tolist() == [3] * expected[0] + [-1] * expected[1]
        assert len(drawn.unique()) == len(drawn)
        assert (row[len(drawn) :] == -1).all()
        assert flags.tolist() == [i < expected[0] for i in range(16)]


def test_sampling_is_uniform_and_seeded():
    matches = torch.tensor([0, -1] * 10).expand(4000, -1)
    first, again, other = (
        rcnn_ops.sample_boxes(matches, 4, 0.5, torch.Generator().manual_seed(seed))[0]
        for seed in (1, 1, 2)
    )
    assert first.equal(again)
    assert not first.equal(other)
    assert (first.flatten().bincount() - 800).abs().max() < 100  # four standard deviations


def test_decoding_hand_computed(backend):
    box, deltas = torch.tensor([[0.0, 0, 10, 20]]), torch.tensor([[1, -5, 5 * math.log(2), 500]])
    decode = functools.partial(
        backend, rcnn_ops.decode_boxes, deltas, box, (10, 10, 5, 5), math.log(3)
    )
    assert_close(decode(), torch.tensor([[-4.0, -30, 16, 30]]))
    assert_close(decode(image_size=(25, 12)), torch.tensor([[0.0, 0, 12, 25]]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("leading", "trailing"),
    [((300,), (4,)), ((2, 9), (12,)), ((9,), (5, 4)), ((), (4,)), ((0,), (8,))],
)
def test_decoding_matches_reference(backend, dtype, leading, trailing):
    deltas, origins = strided((torch.randn(*leading, *trailing) * 4).to(dtype)), boxes(*leading)

    def run(module, deltas, origins):
        decode = functools.partial(module.decode_boxes, weights=(9, 7, 2, 1), image_size=(900, 700))
        return with_gradients(decode, deltas, origins)

    assert_close(backend(run, rcnn_ops, deltas, origins), run(reference, deltas, origins))


def test_decoding_gradcheck(backend):
    inputs = [backend.move(one.double()).requires_grad_() for one in (torch.randn(3, 8), boxes(3))]
    assert torch.autograd.gradcheck(lambda *x: rcnn_ops.decode_boxes(*x, (4, 3, 2, 1)), inputs)


def test_decoding_undoes_encoding(backend):
    truths, origins, weights = boxes(50), boxes(50), (10, 10, 5, 5)
    deltas = rcnn_ops.encode_boxes(truths, origins, weights)
    assert_close(backend(rcnn_ops.decode_boxes, deltas, origins, weights), truths)


def test_half_precision_deltas_do_not_round_the_boxes(backend):
    anchor = torch.tensor([[1026.0, 1026, 1029, 1029]])
    with torch.autocast(backend.device, torch.float16):
        assert_same(backend(rcnn_ops.decode_boxes, torch.zeros(1, 4).bfloat16(), anchor), anchor)


@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 105), (torch.float64, 746)])
def test_the_exponential_is_right_to_the_last_place(backend, dtype, reach):
    spread = torch.cat([torch.linspace(-reach, reach, 5001), torch.randn(5000)]).to(dtype)
    powers = torch.cat([spread, torch.tensor([0, -0.0, INF, -INF, 1e30, -1e30])])
    deltas = torch.nn.functional.pad(powers[:, None], (3, 0))
    # Decoding doubles the result and halves it again, which overflows a little sooner.
    unit = torch.tensor([-1, -1, 1, 1], dtype=dtype).expand_as(deltas)
    actual = backend(rcnn_ops.decode_boxes, deltas, unit, max_log_scale=1e6)[:, 3]
    expected = powers.double().exp().to(dtype) * 2 / 2
    below, above = (expected.nextafter(expected.new_tensor(side)) for side in (-INF, INF))
    assert ((below <= actual) & (actual <= above)).all()
