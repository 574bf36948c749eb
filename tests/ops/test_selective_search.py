import concurrent.futures
import sys

import numpy as np
import pytest
import torch

import rcnn_ops
from native_builds import run

OBJECTS = torch.tensor([[20, 30, 70, 90], [100, 10, 180, 50], [120, 80, 150, 110]])


def scene(scale=1):
    pixels = np.random.default_rng(0).integers(110, 130, (120, 200, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(OBJECTS.tolist()):
        pixels[y1:y2, x1:x2, channel] += 120
    return pixels.repeat(scale, 0).repeat(scale, 1)


def best_overlaps(boxes, scale=1):
    return rcnn_ops.box_iou(OBJECTS * scale, torch.from_numpy(boxes)).amax(1)


@pytest.mark.parametrize("mode", ["fast", "quality"])
def test_finds_the_objects_among_distinct_boxes(mode):
    boxes = rcnn_ops.selective_search(scene(), mode)
    assert best_overlaps(boxes).min() > 0.85
    assert len(np.unique(boxes, axis=0)) == len(boxes)
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert (boxes >= 0).all()
    assert (boxes <= [200, 120, 200, 120]).all()
    assert np.array_equal(rcnn_ops.selective_search(scene(), mode, 7), boxes[:7])


def test_the_same_at_any_thread_count_and_with_any_strides():
    expected, before = rcnn_ops.selective_search(scene()), torch.get_num_threads()
    torch.set_num_threads(3)
    views = [scene(), np.asfortranarray(scene()), scene()[..., ::-1].copy()[..., ::-1]]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = list(pool.map(rcnn_ops.selective_search, views))
    torch.set_num_threads(before)
    assert all(np.array_equal(boxes, expected) for boxes in results)


def test_grey_images():
    assert best_overlaps(rcnn_ops.selective_search(scene().max(2))).min() > 0.85


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 300), (300, 1), (64, 64), (1, 600_000), (600_000, 1)]
)
def test_a_flat_image_is_one_box(shape):
    assert rcnn_ops.selective_search(np.full(shape, 255, np.uint8)).tolist() == [
        [0, 0, *shape[::-1]]
    ]


def test_thousands_of_specks_on_one_background():
    """Comparing the background with every speck after each merge shows as a queue of 60 MB."""
    script = """
import re, numpy as np, torch, rcnn_ops
torch.set_num_threads(1)
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1000
inside = np.arange(506) % 11 < 8
dots, before = (inside[:, None] & inside) * np.uint8(255), peak()
boxes = rcnn_ops.selective_search(dots, max_boxes=10**6)
print(peak() - before, (boxes[:, 2:] - boxes[:, :2] <= 11).all(1).sum())
"""
    megabytes, specks = map(int, run(sys.executable, "-c", script).stdout.split())
    assert megabytes < 40
    assert specks >= 46 * 46


def test_24_megapixels():
    assert best_overlaps(rcnn_ops.selective_search(scene(32)), 32).min() > 0.85


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((scene() / 255,), "dtype float64, expected uint8"),
        ((scene().transpose(2, 0, 1),), r"shape \[3, 120, 200\]"),
        ((scene()[:0],), r"shape \[0, 200, 3\]"),
        ((scene(), "best"), "mode is 'best'"),
        ((scene(), "fast", -1), "max_boxes is -1"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        rcnn_ops.selective_search(*arguments)
