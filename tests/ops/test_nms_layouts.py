"""However boxes are laid out, the CPU's NMS does little work for each."""

import subprocess
from pathlib import Path

import pytest
import torch

import rcnn_ops
from native_builds import ROOT, find_tool, run
from rcnn_ops import reference
from support import assert_same


def scattered(count):
    corners = torch.rand(count, 2) * 60 * count**0.5
    return torch.cat([corners, corners + 10 + 40 * torch.rand(count, 2)], 1)


def text_lines(count):
    corners = torch.rand(count, 2) * torch.tensor([40, 12 * count])
    return torch.cat([corners, corners + torch.tensor([900, 11])], 1)


def lines_both_ways(count):
    return torch.cat([text_lines(count // 2), text_lines(count // 2)[:, [1, 0, 3, 2]]])


def with_strays(count):
    boxes = text_lines(count)
    boxes[::100] = scattered(len(boxes[::100])) * 1e20
    return boxes


def one_row(count):
    corners = torch.stack([8 * torch.randperm(count), 50 * torch.rand(count)], 1)
    return torch.cat([corners, corners + torch.tensor([9, 60])], 1)


def poles(count):
    """They crowd the cells of the grid, which are as wide as a fraction of their height."""
    return text_lines(count)[:, [1, 0, 3, 2]] * torch.tensor([1, 1000, 1, 1000])


def identical(count):
    return torch.tensor([0.0, 0, 9, 9]).repeat(count, 1)


every_layout = pytest.mark.parametrize(
    ("layout", "threshold"),
    [
        *(
            (one, 0.5)
            for one in (scattered, text_lines, lines_both_ways, with_strays, one_row, poles)
        ),
        (identical, 1.0),
    ],
)


@pytest.fixture(scope="module")
def work_per_box(tmp_path_factory):
    program = tmp_path_factory.mktemp("tree") / "count"
    source = Path(__file__).with_name("count_nms_work.cpp")
    run(find_tool("c++"), "-std=c++20", "-O1", f"-I{ROOT / 'csrc'}", source, "-o", program)

    def count(boxes, threshold, *options):
        numbers = torch.cat([torch.tensor([threshold]), boxes.flatten()]).numpy().tobytes()
        done = subprocess.run([program, *options], input=numbers, capture_output=True, check=True)
        return float(done.stdout)

    return count


@every_layout
@pytest.mark.parametrize("count", [10_000, 160_000])
def test_work_is_that_of_a_few_paths_down_the_tree(work_per_box, layout, threshold, count):
    visits = work_per_box(layout(count), threshold, "tree")
    assert visits == 0 if threshold == 1 else 1 < visits < 45


@every_layout
def test_the_grid_gives_way_to_the_tree_before_it_costs_much(work_per_box, layout, threshold):
    assert 1 < work_per_box(layout(160_000), threshold) < 100


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.7])
def test_the_grid_finds_scattered_rivals_in_a_few_tests(work_per_box, threshold):
    assert work_per_box(scattered(160_000), threshold) < 10 / threshold


@every_layout
def test_matches_reference(backend, layout, threshold):
    boxes, scores = layout(1200), torch.rand(1200)
    assert_same(
        backend(rcnn_ops.nms, boxes, scores, threshold), reference.nms(boxes, scores, threshold)
    )


def barely_rivals(count, threshold):
    """Each box, then one that is as far off or as unlike it as the threshold allows."""
    sizes = 2 ** (6 * torch.rand(count, 2, dtype=torch.float64))
    corners = torch.rand(count, 2) * 5000
    ratio = threshold * (1 + 1e-4 * torch.randn(count, 1))
    axis = torch.eye(2)[torch.randint(2, (count,))]
    inside = [corners, corners + sizes * (1 - axis * (1 - ratio))]
    around = [corners - sizes * axis * (1 / ratio - 1), corners + sizes]
    shifted = [
        edge + sizes * axis * (1 - ratio) / (1 + ratio) for edge in (corners, corners + sizes)
    ]
    kinds = torch.stack([torch.cat(edges, 1) for edges in (inside, around, shifted)])
    rivals = kinds[torch.randint(3, (count,)), torch.arange(count)]
    return torch.cat([torch.cat([corners, corners + sizes], 1), rivals])


@pytest.mark.parametrize("threshold", [0.2, 0.5, 0.95])
@pytest.mark.parametrize(
    ("scale", "offset", "dtype"),
    [
        (1, -2500, torch.float32),
        (1, 4e6, torch.float32),  # sides of a few units in the last place
        (1e-21, 0, torch.float32),  # areas that underflow
        (-1e-3, 1e12, torch.float64),
    ],
)
def test_rivals_at_the_limits_of_place_and_size(backend, threshold, scale, offset, dtype):
    boxes = (barely_rivals(400, threshold) * scale + offset).to(dtype)
    boxes = boxes if scale > 0 else boxes[:, [2, 3, 0, 1]]
    boxes[::50, 2] = torch.tensor([torch.nan, torch.inf, -torch.inf, 0]).repeat(4)
    scores = torch.linspace(1, 0, len(boxes))
    expected = reference.nms(boxes, scores, threshold)
    assert 450 < len(expected) < 750
    assert_same(backend(rcnn_ops.nms, boxes, scores, threshold), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("share", [0.02, 0.9])
def test_scores_that_differ_in_their_last_bits_alone(backend, dtype, share):
    scores = torch.randn(3000, dtype=dtype)
    close = 1 + torch.randint(200, (3000,)).to(dtype) * torch.finfo(dtype).eps
    scores = torch.where(torch.rand(3000) < share, close, scores)
    kept = backend(rcnn_ops.nms, torch.zeros(3000, 4), scores, 0.5)
    assert_same(kept, scores.argsort(descending=True, stable=True))
