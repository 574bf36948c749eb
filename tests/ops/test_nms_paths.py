"""Each path of the CUDA kernels for NMS, against the CPU's, which test_nms.py checks."""

import pytest
import torch

import backends
import rcnn_ops
from support import assert_same, boxes, spoil

pytestmark = pytest.mark.cuda_code

TYPE_PAIRS = [
    (a, b) for a in (torch.float32, torch.float64) for b in (torch.float32, torch.float64)
]
FIRST_WITH_A_TREE = 2**15 + 1


def check_padded(backend, *arguments):
    assert_same(
        backend(rcnn_ops.nms_padded, *arguments),
        backend.on_cpu_kernels(rcnn_ops.nms_padded, *arguments),
    )


@pytest.mark.parametrize(("box_type", "score_type"), TYPE_PAIRS)
@pytest.mark.parametrize(
    ("count", "limit"), [(256, 300), (257, 40), (1024, 1100), (1025, 200), (1025, 600)]
)
def test_each_way_in_each_type(backend, count, limit, box_type, score_type):
    all_boxes = spoil(boxes(2, count, extent=300), 0.005).to(box_type)
    scores = spoil(torch.rand(2, count).round(decimals=2)).to(score_type)
    check_padded(backend, all_boxes, scores, 0.3, limit, torch.randint(3, (2, count)), 0.1)


def test_the_last_candidate_is_counted_once(backend):
    kept = backend(rcnn_ops.nms, boxes(1000), torch.arange(1000.0), 1.0)
    assert_same(kept, torch.arange(1000).flip(0))


def test_a_large_batch_of_short_lists(backend):
    check_padded(backend, boxes(9, 600, extent=900), torch.rand(9, 600), 0.3, 600)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("limit", [1400, 5600])
def test_groups_side_by_side(backend, limit, dtype):
    """One group takes two passes. Scores tie across groups, and some groups share a list."""
    idxs = torch.randint(70, (2, 5500)) * (torch.rand(2, 5500) < 0.4)
    scores = spoil(torch.rand(2, 5500).round(decimals=2), 0.01)
    scores[1, 2000:] = 0
    check_padded(backend, boxes(2, 5500, extent=400, dtype=dtype), scores, 0.3, limit, idxs, 0.02)


def test_more_winners_than_a_large_gpu_has_warps(backend):
    corners = torch.arange(9000.0)[:, None].expand(-1, 2) * 2
    apart, scores = torch.cat([corners, corners + 1], 1), torch.randint(99, (9000,)).float()
    kept = backend(rcnn_ops.batched_nms, apart, scores, torch.randint(50, (9000,)), 0.5)
    assert_same(kept, scores.argsort(descending=True, stable=True))


@pytest.mark.parametrize(
    ("threshold", "groups", "dtype"),
    [
        (0.3, 0, torch.float32),
        (0.0, 5000, torch.float64),
        (-0.1, 9000, torch.float32),
        pytest.param(0.6, 2, torch.float32, marks=pytest.mark.large),
    ],
)
def test_a_tree_finds_every_rival(backend, threshold, groups, dtype):
    count = FIRST_WITH_A_TREE + 40
    corners = torch.rand(count, 2) * (100 if groups > 2 else 2500) - 50
    sizes = 4 * 100 ** torch.rand(count, 2) ** 4
    all_boxes = spoil(torch.cat([corners, corners + sizes], 1), 0.002).to(dtype)
    idxs = (torch.randint(groups, (1, count)) * (torch.rand(count) < 0.8)) if groups else None
    check_padded(backend, all_boxes[None], torch.rand(1, count), threshold, count, idxs, 0.5)


def scattered(count):
    return boxes(count, extent=45 * count**0.5)


def text_lines(count):
    corners = torch.rand(count, 2) * torch.tensor([40, 6.0 * count])
    return torch.cat([corners, corners + torch.tensor([900, 11])], 1)


@pytest.mark.large
@pytest.mark.parametrize("layout", [scattered, text_lines])
def test_ten_times_the_boxes_take_about_ten_times_the_tests(layout):
    counts = []
    for count in (FIRST_WITH_A_TREE, 10 * FIRST_WITH_A_TREE):
        arguments = layout(count), torch.rand(count), 0.5
        with backends.use("emulated") as emulated:
            before = emulated.box_tests()
            assert_same(rcnn_ops.nms(*arguments), emulated.on_cpu_kernels(rcnn_ops.nms, *arguments))
            counts.append(emulated.box_tests() - before)
    assert 0 < counts[1] < 15 * counts[0]  # the tree also gets deeper; all pairs would be 100
