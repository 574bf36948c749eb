import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.models.detection.roi_heads import paste_masks_in_image

import rcnn_ops
from rcnn_ops import reference
from support import (
    FLOATS,
    INF,
    NAN,
    SEEDS,
    assert_close,
    assert_same,
    boxes,
    grid_boxes,
    misaligned,
    strided,
)

both_conventions = pytest.mark.parametrize("aligned", [False, True])


def test_hand_computed(backend):
    mask, box = torch.tensor([[[4.0, 8.0]]]), torch.tensor([[1, 0, 5, 1]])
    pasted = backend(rcnn_ops.paste_masks, mask, box, (2, 7), aligned=True)
    assert pasted.tolist() == [[[1, 3, 5, 7, 6, 2, 0], [0] * 7]]


@given(
    seed=SEEDS,
    count=st.integers(0, 5),
    cells=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    size=st.tuples(st.integers(0, 50), st.integers(0, 70)),
    aligned=st.booleans(),
    on_grid=st.booleans(),
    layout=st.sampled_from([torch.clone, misaligned, strided]),
)
def test_matches_reference(backend, seed, count, cells, size, aligned, on_grid, layout):
    torch.manual_seed(seed)
    masks = torch.randn(count, *cells, dtype=torch.float64)
    places = 4 * grid_boxes(count) if on_grid else boxes(count, extent=60, size=60) - 20
    actual = backend(rcnn_ops.paste_masks, layout(masks), layout(places), size, None, aligned)
    assert_close(actual, reference.paste_masks(masks, places, size, None, aligned))


@both_conventions
@pytest.mark.parametrize("dtype", FLOATS)
def test_dtypes_and_thresholds(backend, dtype, aligned):
    masks, places = torch.randn(6, 14, 14).to(dtype), boxes(6, extent=50, size=70) - 9
    pasted = backend(rcnn_ops.paste_masks, masks, places, (67, 90), None, aligned)
    expected = reference.paste_masks(masks, places, (67, 90), None, aligned)
    assert_close(pasted, expected.to(dtype))
    unrounded = backend(
        rcnn_ops.paste_masks, masks.to(expected.dtype), places, (67, 90), None, aligned
    )
    for threshold in (0.5, 0.0, -0.25):  # the background ties with one, and passes another
        actual = backend(rcnn_ops.paste_masks, masks, places, (67, 90), threshold, aligned)
        assert_same(actual, unrounded >= threshold if aligned else unrounded > threshold)


@pytest.mark.cuda_code
@both_conventions
@pytest.mark.parametrize("dtype", FLOATS)
def test_same_bits_as_on_the_cpu(backend, dtype, aligned):
    arguments = torch.rand(5, 28, 28).to(dtype), boxes(5, size=90) - 9, (90, 133), None, aligned
    expected = backend.on_cpu_kernels(rcnn_ops.paste_masks, *arguments)
    assert_same(backend(rcnn_ops.paste_masks, *arguments), expected)


@pytest.mark.parametrize("whole_pixels", [False, True])
def test_matches_torchvision(backend, whole_pixels):
    masks, places = torch.rand(60, 28, 28), boxes(60, extent=80, size=120) - 1
    places = places.round() if whole_pixels else places
    expected = paste_masks_in_image(masks[:, None], places, (100, 133))[:, 0]
    assert_close(backend(rcnn_ops.paste_masks, masks, places, (100, 133)), expected)


def test_aligned_is_grid_sample(backend):
    masks, places = torch.rand(9, 7, 7).double(), boxes(9, extent=40).double() - 5
    centres = torch.stack(torch.meshgrid(torch.arange(50), torch.arange(40), indexing="xy"), -1)
    low, high = places[:, None, None].split(2, -1)
    grid = 2 * (centres + 0.5 - low) / (high - low) - 1
    expected = torch.nn.functional.grid_sample(masks[:, None], grid, align_corners=False)[:, 0]
    assert_close(backend(rcnn_ops.paste_masks, masks, places, (40, 50), aligned=True), expected)


@both_conventions
def test_awkward_boxes(backend, aligned):
    nothing = [[NAN, 0, 5, 5], [0, 0, INF, 5], [-INF, -INF, INF, INF], [8, 8, 2, 2], [1e30] * 4]
    places = torch.tensor([*nothing, [-1e30, -1e30, 1e30, 1e30]])
    pasted = backend(rcnn_ops.paste_masks, torch.ones(6, 4, 4), places, (9, 9), None, aligned)
    assert not pasted[:-1].any()
    assert_close(pasted[-1], torch.ones(9, 9))


@pytest.mark.parametrize(("count", "size"), [(1, (1500, 1500)), (8200, (50, 70))])
def test_large_images_and_many_masks(backend, count, size):
    """The first has several bands on the CPU. In the second, a GPU warp paints several patches."""
    masks, places = torch.rand(1, 5, 5), torch.tensor([[3.5, 2.5, size[1] - 4, size[0] - 1]])
    all_places = torch.cat([torch.zeros(count - 1, 4) - 9, places])
    pasted = backend(rcnn_ops.paste_masks, masks.expand(count, 5, 5), all_places, size)
    assert_close(pasted[-1:], reference.paste_masks(masks, places, size))
    assert not pasted[:-1].any()


def test_a_gradient_is_refused():
    masks = torch.rand(1, 3, 3, requires_grad=True)
    assert not rcnn_ops.paste_masks(masks, boxes(1), (9, 9), 0.5).requires_grad
    with pytest.raises(RuntimeError, match="derivatives of paste_masks"):
        rcnn_ops.paste_masks(masks, boxes(1), (9, 9)).sum().backward()


@pytest.mark.parametrize(
    ("error", "shape", "size", "threshold", "message"),
    [
        (RuntimeError, (2, 1, 3, 3), (9, 9), None, r"masks has shape \[2, 1, 3, 3\], expected"),
        (RuntimeError, (2, 0, 3), (9, 9), None, "expected at least one pixel"),
        (RuntimeError, (3, 3, 3), (9, 9), None, r"boxes has shape \[2, 4\], expected \[3, 4\]"),
        (ValueError, (2, 3, 3), (9, -1), None, r"image_size is \(9, -1\)"),
        (ValueError, (2, 3, 3), (2**16, 2**15), None, r"fewer than 2\^31 pixels"),
        (ValueError, (2, 3, 3), (3, 9, 9), None, r"expected \(height, width\)"),
        (ValueError, (2, 3, 3), (9, 9), NAN, "threshold is NaN"),
    ],
)
def test_errors(error, shape, size, threshold, message):
    with pytest.raises(error, match=message):
        rcnn_ops.paste_masks(torch.ones(shape), boxes(2), size, threshold)
