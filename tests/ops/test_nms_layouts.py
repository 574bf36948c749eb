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


def identical(count):
    return torch.tensor([0.0, 0, 9, 9]).repeat(count, 1)


every_layout = pytest.mark.parametrize(
    ("layout", "threshold"),
    [
        *((one, 0.5) for one in (scattered, text_lines, lines_both_ways, with_strays, one_row)),
        (identical, 1.0),
    ],
)


@pytest.fixture(scope="module")
def work_per_box(tmp_path_factory):
    program = tmp_path_factory.mktemp("tree") / "count"
    source = Path(__file__).with_name("count_tree_work.cpp")
    run(find_tool("c++"), "-std=c++20", "-O1", f"-I{ROOT / 'csrc'}", source, "-o", program)

    def count(boxes, threshold):
        numbers = torch.cat([torch.tensor([threshold]), boxes.flatten()]).numpy().tobytes()
        return float(subprocess.run(program, input=numbers, capture_output=True, check=True).stdout)

    return count


@every_layout
@pytest.mark.parametrize("count", [10_000, 160_000])
def test_work_is_that_of_a_few_paths_down_the_tree(work_per_box, layout, threshold, count):
    visits = work_per_box(layout(count), threshold)
    assert visits == 0 if threshold == 1 else 1 < visits < 45


@every_layout
def test_matches_reference(backend, layout, threshold):
    boxes, scores = layout(1200), torch.rand(1200)
    assert_same(
        backend(rcnn_ops.nms, boxes, scores, threshold), reference.nms(boxes, scores, threshold)
    )
