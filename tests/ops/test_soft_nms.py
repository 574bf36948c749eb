import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rcnn_ops
from rcnn_ops import reference
from support import SEEDS, assert_close, assert_same, boxes, grid_boxes, spoil


@pytest.mark.parametrize(("method", "factor"), [("linear", 0.5), ("gaussian", math.exp(-0.5))])
def test_hand_computed(backend, method, factor):
    three = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5], [50, 50, 60, 60]])
    kept, scores = backend(rcnn_ops.soft_nms, three, torch.tensor([0.9, 0.8, 0.7]), method=method)
    assert kept.tolist() == [0, 2, 1]
    assert_close(scores, torch.tensor([0.9, 0.7, 0.8 * factor]))


@given(
    seed=SEEDS,
    count=st.integers(0, 150),
    least=st.sampled_from([0.0, 1e-3, 0.3, 2.0]),
    method=st.sampled_from(["linear", "gaussian"]),
    groups=st.sampled_from([0, 3, 50]),
)
def test_is_bit_exact_on_any_numbers(backend, seed, count, least, method, groups):
    torch.manual_seed(seed)
    all_boxes = spoil(grid_boxes(count) if seed % 2 else boxes(count), 0.01)
    idxs = torch.randint(groups, (count,)) - 1 if groups else None
    arguments = all_boxes, spoil(torch.rand(count).round(decimals=2)), 0.3, 0.5, least, method, idxs
    assert_same(backend(rcnn_ops.soft_nms, *arguments), reference.soft_nms(*arguments))


def test_many_boxes_in_float64(backend):
    arguments = boxes(1200, dtype=torch.float64), torch.rand(1200), 0.3, 0.2, 0.1
    assert_close(backend(rcnn_ops.soft_nms, *arguments), reference.soft_nms(*arguments))


@pytest.mark.parametrize("count", [600, 1300])
def test_ties_across_a_whole_block(backend, count):
    arguments = boxes(count, extent=150), torch.full((count,), 0.5), 0.3, 0.5, 0.4
    assert_same(backend(rcnn_ops.soft_nms, *arguments), reference.soft_nms(*arguments))
