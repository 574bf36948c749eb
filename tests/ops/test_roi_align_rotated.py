"""What is particular to rotated RoIs. test_roi.py has what all RoI ops share."""

import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rcnn_ops
from benchmarks.workloads.roi_align_rotated import with_grid_sample
from roi_support import LAYOUTS, compare, rotated
from support import (
    INF,
    NAN,
    SEEDS,
    assert_close,
    assert_same,
    needs_torchscript,
    rois,
    spoil,
    with_gradients,
)


def both_passes(backend, op, features, regions, *options):
    return backend(lambda x, r: with_gradients(lambda x: op(x, r, *options), x), features, regions)


@pytest.mark.parametrize("quarters", range(-4, 6))
def test_a_box_turned_counter_clockwise_shows_the_map_turned_clockwise(backend, quarters):
    features = torch.randn(1, 3, 4, 6)
    expected = features.rot90(-quarters, (2, 3))
    height, width = expected.shape[2:]
    region = torch.tensor([[0, 3, 2, width, height, 90.0 * quarters]])
    assert_same(backend(rcnn_ops.roi_align_rotated, features, region, (height, width)), expected)


def test_hand_computed(backend):
    places = torch.stack(torch.meshgrid(torch.arange(30.0), torch.arange(30.0), indexing="ij"))
    # Bins are 5 px on either side of (y, x) = (10, 15), up a slope of 3 in 4.
    region = torch.tensor([[0, 15.5, 10.5, 20, 2, 36.869898]])
    pooled = backend(rcnn_ops.roi_align_rotated, places[None], region, (1, 2))
    assert_close(pooled.flatten(), torch.tensor([13.0, 7, 11, 19]))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 1, 3])
def test_at_angle_0_it_is_roi_align(backend, aligned, ratio):
    features, regions = torch.randn(2, 8, 20, 30, dtype=torch.float64), rois(40, 2, 40, 60).double()
    regions[0, 3:], regions[1, 3:] = regions[0, 1:3], regions[1, 1:3] - 7  # empty, and inverted
    options = (3, 2), 0.5, ratio, aligned
    assert_close(
        both_passes(backend, rcnn_ops.roi_align_rotated, features, rotated(regions, 0), *options),
        both_passes(backend, rcnn_ops.roi_align, features, regions, *options),
    )


def test_matches_grid_sample(backend):
    features = torch.randn(1, 4, 20, 30, dtype=torch.float64)
    arguments = features, rotated(rois(30, 1, 40, 60).double()), 3, 0.5, 2
    assert_close(
        both_passes(backend, rcnn_ops.roi_align_rotated, *arguments),
        both_passes(backend, with_grid_sample, *arguments),
    )


@given(
    seed=SEEDS,
    channels=st.integers(1, 40),
    sides=st.tuples(st.integers(1, 24), st.integers(1, 24)),
    size=st.tuples(st.integers(1, 8), st.integers(1, 8)),
    ratio=st.integers(-1, 5),
    aligned=st.booleans(),
    layout=st.sampled_from(list(LAYOUTS)),
)
def test_matches_reference(backend, seed, channels, sides, size, ratio, aligned, layout):
    torch.manual_seed(seed)
    features = LAYOUTS[layout](torch.randn(2, channels, *sides))
    regions = rotated(rois(8, 2, *sides))
    regions[:, 1:] = spoil(regions[:, 1:], 0.1, (NAN, INF, 0, -1, 2.5, 90, -180, *sides))
    regions[0], regions[1, 0], regions[2, 5] = regions[0].round(), -1, 1e20
    compare(backend, "roi_align_rotated", features, regions, size, 1.0, ratio, aligned)


@pytest.mark.parametrize("scripted", [False, pytest.param(True, marks=needs_torchscript)])
def test_lists_and_modules(backend, scripted):
    features, regions = torch.randn(3, 2, 8, 8), rotated(rois(6, 1, 8, 8))
    regions[4:, 0] = 2
    per_image = [regions[:4, 1:], regions[:0, 1:], regions[4:, 1:]]
    expected = rcnn_ops.reference.roi_align_rotated(features, regions, (3, 3), 0.5)
    module = rcnn_ops.RoIAlignRotated(3, 0.5)
    module = torch.jit.script(module) if scripted else module
    assert_close(backend(module, features, per_image), expected)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_infinity_reaches_only_its_own_bins_and_pixels(backend, layout):
    def run(features, region, upstream):
        pooled = rcnn_ops.roi_align_rotated(features.requires_grad_(), region, 2, 1.0, 1)
        return pooled.detach(), torch.autograd.grad(pooled, features, upstream)[0]

    features = torch.full((1, 4, 6, 6), INF)
    features[..., 1:4:2, 1:4:2] = torch.tensor([[1, 2], [INF, 4]])  # the samples fall on these
    region = torch.tensor([[0, 2.5, 2.5, 4, 4, 180]])
    upstream, expected = (
        torch.tensor([[INF, 2], [3, 4]]).expand(1, 4, 2, 2),
        torch.zeros(1, 4, 6, 6),
    )
    expected[..., 1:4:2, 1:4:2] = upstream.flip(2, 3)
    pooled, gradient = backend(run, LAYOUTS[layout](features), region, upstream)
    assert_same(pooled, features[..., 1:4:2, 1:4:2].flip(2, 3))
    assert_same(gradient, expected)


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        (torch.zeros(3, 5), "rois has shape [3, 5], expected [*, 6]"),
        ([torch.zeros(3, 4)], "boxes[0] has shape [3, 4], expected [L, 5]"),
        ([], "boxes is an empty list, expected one [L, 5] tensor per image"),
        (torch.tensor([[0.0] * 6, [2.0] * 6]), "rois[1] has batch index 2, expected -1"),
    ],
)
def test_errors(boxes, message):
    with pytest.raises(RuntimeError, match=re.escape(message)):
        rcnn_ops.roi_align_rotated(torch.ones(1, 1, 8, 8), boxes, 2)
