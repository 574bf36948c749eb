"""Each path of the CUDA kernels for NMS, against the CPU's, which test_nms.py checks."""

import pytest
import torch

import backends
import rcnn_ops
from rotated_boxes import rotated_boxes
from support import assert_same, boxes, spoil

pytestmark = pytest.mark.cuda_code

TYPE_PAIRS = [
    (a, b) for a in (torch.float32, torch.float64) for b in (torch.float32, torch.float64)
]
MANY = 2**15 + 1  # the fewest boxes that get a tree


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


@pytest.mark.parametrize(("box_type", "score_type"), TYPE_PAIRS)
def test_few_candidates_among_many_boxes(backend, box_type, score_type):
    scores = spoil(torch.rand(1, MANY).round(decimals=3), 0.001).to(score_type)
    check_padded(backend, boxes(1, MANY, extent=300, dtype=box_type), scores, 0.3, 600, None, 0.96)


def test_the_last_candidate_is_counted_once(backend):
    kept = backend(rcnn_ops.nms, rotated_boxes(1000), torch.arange(1000.0), 1.0, None, "cxcywhr")
    assert_same(kept, torch.arange(1000).flip(0))


def test_a_large_batch_of_short_lists(backend):
    check_padded(backend, boxes(9, 600, extent=900), torch.rand(9, 600), 0.3, 600)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_groups_side_by_side(backend, dtype):
    """One group takes two passes. Scores tie across groups, and some groups share a list."""
    idxs = torch.randint(70, (2, MANY)) * (torch.rand(2, MANY) < 0.2)
    scores = spoil(torch.rand(2, MANY).round(decimals=2), 0.01)
    scores[0, 5500:] = scores[1, 2000:] = 0
    check_padded(backend, boxes(2, MANY, extent=400, dtype=dtype), scores, 0.3, 9000, idxs, 0.02)


@pytest.mark.parametrize("limit", [8300, 20_000])
def test_more_winners_than_a_large_gpu_has_warps(backend, limit):
    corners = torch.arange(float(MANY))[None, :, None].expand(-1, -1, 2) * 2
    apart, scores = torch.cat([corners, corners + 1], 2), torch.randint(99, (1, MANY)).float()
    check_padded(backend, apart, scores, 0.5, limit, torch.randint(50, (1, MANY)), 70)


def test_a_long_list_is_compared_with_thousands_of_winners(backend):
    check_padded(backend, boxes(1, MANY, extent=1200), torch.rand(1, MANY), 0.3, 8000, None, 0.8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_levels_of_proposals_side_by_side(backend, dtype):
    objectness = [torch.randn(1, 1, n, n, dtype=dtype).round(decimals=2) for n in (170, 70)]
    deltas = [torch.randn(1, 4, n, n, dtype=dtype) / 3 for n in (170, 70)]
    cells = [rcnn_ops.make_cell_anchors([size], [1]) for size in (16, 32)]
    arguments = objectness, deltas, cells, [4, 8], [(680, 680)], MANY, 900, 0.5, 0.85
    assert_same(
        backend(rcnn_ops.generate_proposals, *arguments),
        backend.on_cpu_kernels(rcnn_ops.generate_proposals, *arguments),
    )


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
    count = MANY + 40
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
    for count in (MANY, 10 * MANY):
        arguments = layout(count), torch.rand(count), 0.5
        with backends.use("emulated") as emulated:
            before = emulated.box_tests()
            assert_same(rcnn_ops.nms(*arguments), emulated.on_cpu_kernels(rcnn_ops.nms, *arguments))
            counts.append(emulated.box_tests() - before)
    assert 0 < counts[1] < 15 * counts[0]  # the tree also gets deeper; all pairs would be 100
