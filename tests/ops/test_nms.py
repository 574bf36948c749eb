import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rcnn_ops
from rcnn_ops import reference
from support import INF, NAN, SEEDS, assert_same, boxes, grid_boxes, misaligned, spoil, strided

THRESHOLDS = st.sampled_from([-0.1, 0.0, 0.3, 0.5, 0.7, 1.0])


def kept(backend, boxes, scores, threshold, idxs=None, dtype=torch.float32):
    arguments = torch.tensor(boxes, dtype=dtype), torch.tensor(scores)
    if idxs is None:
        return backend(rcnn_ops.nms, *arguments, threshold).tolist()
    return backend(rcnn_ops.batched_nms, *arguments, torch.tensor(idxs), threshold).tolist()


def test_a_suppressed_box_suppresses_nothing(backend):
    chain = [[0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]]
    assert kept(backend, chain, [0.9, 0.8, 0.7], 0.5) == [0, 2]
    assert kept(backend, chain, [0.8, 0.9, 0.7], 0.5) == [1]


def test_a_chain_as_long_as_the_input(backend):
    left = torch.arange(1100.0)[:, None] * 3
    chain = torch.cat([left, left * 0, left + 10, left * 0 + 10], 1)
    assert_same(backend(rcnn_ops.nms, chain, -left[:, 0], 0.5), torch.arange(0, 1100, 2))


@given(
    seed=SEEDS,
    count=st.integers(0, 400),
    threshold=THRESHOLDS,
    groups=st.integers(1, 40),
    limit=st.none() | st.integers(0, 30),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_matches_reference_on_any_numbers(backend, seed, count, threshold, groups, limit, dtype):
    torch.manual_seed(seed)
    all_boxes = spoil(grid_boxes(count) if seed % 2 else boxes(count), 0.02).to(dtype)
    scores = spoil(torch.randn(count).round(decimals=1 + seed % 5)).to(dtype)
    idxs = torch.randint(groups, (count,)) - 3
    assert_same(
        backend(rcnn_ops.nms, all_boxes, scores, threshold, limit),
        reference.nms(all_boxes, scores, threshold, None, limit),
    )
    assert_same(
        backend(rcnn_ops.batched_nms, all_boxes, scores, idxs, threshold, limit),
        reference.nms(all_boxes, scores, threshold, idxs, limit),
    )


@pytest.mark.parametrize(
    ("count", "threshold", "groups", "limit", "dtype"),
    [
        (4500, 0.5, 1, None, torch.float32),
        (2500, 0.0, 1, None, torch.float64),
        (8500, 0.1, 2, None, torch.float32),
        (8500, 0.1, 3, 1000, torch.float32),
    ],
)
def test_many_boxes_of_mixed_sizes(backend, count, threshold, groups, limit, dtype):
    corners = torch.rand(count, 2) * 1500
    sizes = 4 * 100 ** torch.rand(count, 1) ** 4 * (1 + torch.rand(count, 2))
    all_boxes = spoil(torch.cat([corners, corners + sizes], 1), 0.002).to(dtype)
    scores, idxs = torch.rand(count), torch.randint(groups, (count,))
    assert_same(
        backend(rcnn_ops.batched_nms, all_boxes, scores, idxs, threshold, limit),
        reference.nms(all_boxes, scores, threshold, idxs, limit),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32])
@pytest.mark.parametrize("layout", [misaligned, strided])
def test_dtypes_and_layouts(backend, dtype, layout):
    inputs = (
        boxes(90, dtype=dtype),
        (torch.rand(90) * 50).to(dtype),
        torch.randint(2, (90,)).to(dtype),
    )
    assert_same(
        backend(rcnn_ops.batched_nms, *map(layout, inputs), 0.2),
        reference.nms(*inputs[:2], 0.2, inputs[2]),
    )


def test_scores_keep_their_own_precision(backend):
    twins, scores = boxes(1).expand(2, 4), torch.tensor([1, 1 + 1e-12], dtype=torch.float64)
    assert backend(rcnn_ops.nms, twins, scores, 0.5).tolist() == [1]


def test_groups_never_interact(backend):
    assert kept(backend, [[0, 0, 9, 9], [-10, -10, -1, -1]], [0.9, 0.8], 0.5, [0, 1]) == [0, 1]
    assert kept(backend, [[0, 0, 9, 9]] * 3, [1.0] * 3, 0.5, [1, 2**32, 0]) == [0, 1, 2]
    ids = [2**63 - 1, 2**63 - 2, -(2**63), -1, 2**63 - 1]
    assert kept(backend, [[0, 0, 9, 9]] * 5, [1.0] * 5, 0.5, ids) == [0, 1, 2, 3]
    assert kept(backend, [[0, 0, 9, 9]] * 3, [1.0] * 3, 0.5, [0.0, -0.0, 0.5]) == [0, 2]


def test_half_precision_geometry_under_autocast(backend):
    pair = [[900, 900, 1000, 1000], [902, 902, 1000, 1000]]
    with torch.autocast(backend.device, torch.float16):
        assert kept(backend, pair, [0.9, 0.8], 0.5, [70, 70], torch.float16) == [0]


def test_equal_scores_rank_by_index(backend):
    apart = [[3 * i, 0, 3 * i + 1, 1] for i in range(1001)]
    assert kept(backend, apart, [0.5] * 1001, 0.5, [i % 7 for i in range(1001)]) == [*range(1001)]


@pytest.mark.parametrize("width", [3, 5, 7])
def test_an_iou_equal_to_the_threshold_is_kept(backend, width):
    assert kept(backend, [[0, 0, 10, 10], [0, 0, width, 10]], [0.9, 0.8], width / 10) == [0, 1]


def test_nan_ranks_last_and_overlaps_nothing(backend):
    assert kept(backend, [[0, 0, 5, 5]] * 2, [0.99, NAN], 0.5) == [0]
    assert kept(backend, [[0, 0, 5, 5]] * 2, [NAN, -INF], 0.5) == [1]
    assert kept(backend, [[0, 0, 5, NAN], [0, 0, 5, 5]], [0.9, 0.8], 0.0) == [0, 1]


@given(
    seed=SEEDS,
    images=st.integers(0, 3),
    count=st.integers(0, 200),
    limit=st.integers(0, 60),
    least=st.sampled_from([-INF, 0.0, 0.5, 9.0]),
)
def test_padded_matches_reference(backend, seed, images, count, limit, least):
    torch.manual_seed(seed)
    scores = spoil(torch.randn(images, count).round(decimals=1))
    idxs = torch.randint(3, (images, count)) if seed % 2 else None
    arguments = boxes(images, count), scores, 0.3, limit, idxs, least
    assert_same(backend(rcnn_ops.nms_padded, *arguments), reference.nms_padded(*arguments))


def test_padded_has_no_cap_on_candidates(backend):
    crowd = torch.tensor([0.0, 0, 9, 9]).repeat(2, 9000, 1)
    crowd[0, -1] += 50
    indices, counts = backend(
        rcnn_ops.nms_padded, crowd, -torch.arange(9000.0).expand(2, -1), 0.5, 3
    )
    assert indices.tolist() == [[0, 8999, -1], [0, -1, -1]]
    assert counts.tolist() == [2, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("images", "count"), [(2, 20_000), (1, 40_000), (2, 70_000)])
def test_long_lists_are_ranked_stably(backend, images, count, dtype):
    scores, least = torch.randint(3000, (images, count)).to(dtype), 2400
    scores[-1, : count // 2] = 0  # a long stretch with no candidate
    best = scores.argsort(descending=True, stable=True)[:, :700]
    indices, _ = backend(rcnn_ops.nms_padded, boxes(images, count), scores, 1.0, 700, None, least)
    assert_same(indices, best)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("limit", [256, 257, 512, 513])
def test_stops_at_any_limit(backend, limit, dtype):
    all_boxes, scores = boxes(1500, extent=400, dtype=dtype), torch.rand(1500)
    expected = reference.nms(all_boxes, scores, 0.1)
    assert len(expected) > limit
    assert_same(backend(rcnn_ops.nms, all_boxes, scores, 0.1, limit), expected[:limit])


def test_many_boxes_of_which_few_meet(backend):
    corners = torch.cartesian_prod(torch.arange(110.0), torch.arange(110.0)) * 10
    apart = torch.cat([corners, corners + 9], 1)
    twinned = torch.randperm(len(apart))[:600]
    all_boxes = torch.cat([apart, apart[twinned] + 0.5])
    scores = torch.randperm(len(all_boxes)).float()
    survives = torch.ones(len(all_boxes), dtype=torch.bool)
    survives[twinned] = scores[twinned] > scores[len(apart) :]
    survives[len(apart) :] = ~survives[twinned]
    order = scores.argsort(descending=True)
    assert_same(backend(rcnn_ops.nms, all_boxes, scores, 0.5), order[survives[order]])


def test_a_large_batch_of_long_lists(backend):
    all_boxes, scores = boxes(2100, extent=900), torch.rand(33, 2100)
    scores[1:-1] = 0
    indices, counts = backend(
        rcnn_ops.nms_padded, all_boxes.expand(33, -1, 4), scores, 0.3, 2100, None, 0
    )
    for image in (0, -1):
        assert_same(indices[image, : counts[image]], reference.nms(all_boxes, scores[image], 0.3))
    assert not counts[1:-1].any()


def test_an_empty_list_is_no_boxes(backend):
    assert kept(backend, [], [], 0.5, []) == []
