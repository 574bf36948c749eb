"""RoIAlign, upright and rotated, and RoIPool, which share their machinery."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rcnn_ops
from rcnn_ops import reference
from roi_support import LAYOUTS, compare, regions_for
from support import (
    FLOATS,
    INF,
    NAN,
    SEEDS,
    assert_close,
    assert_same,
    rois,
    spoil,
    with_gradients,
)

every_op = pytest.mark.parametrize("name", ["roi_align", "roi_pool", "roi_align_rotated"])


def test_hand_computed(backend):
    ramp = torch.arange(16.0).view(1, 1, 4, 4)  # 4 * y + x
    region = torch.tensor([[0.0, 0, 0, 3, 3]])
    assert backend(rcnn_ops.roi_pool, ramp, region, 2).flatten().tolist() == [5, 7, 13, 15]
    unaligned = backend(rcnn_ops.roi_align, ramp, region, 2, 1.0, 1)  # samples at 0.75 and 2.25
    assert unaligned.flatten().tolist() == [3.75, 5.25, 9.75, 11.25]
    aligned = backend(rcnn_ops.roi_align, ramp, region, 2, 1.0, 1, True)
    assert aligned.flatten().tolist() == [1.25, 2.75, 7.25, 8.75]


@every_op
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dtypes_and_layouts(backend, name, dtype, layout):
    features = LAYOUTS[layout](torch.randn(2, 20, 9, 11).to(dtype))
    pooled, gradient = compare(
        backend, name, features, regions_for(name, rois(14, 2, 18, 22)), (5, 4), 0.5
    )
    if layout in ("channels_last", "misaligned"):
        assert pooled.is_contiguous(memory_format=torch.channels_last)
        assert gradient.is_contiguous(memory_format=torch.channels_last)
    else:
        assert pooled.is_contiguous()


@every_op
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("shape", "count", "size"),
    [
        ((1, 1, 30, 40), 3, (35, 33)),
        ((2, 3, 1, 1), 4, (2, 2)),
        ((1, 277, 6, 10), 5, (7, 7)),
        ((1, 9, 90, 70), 1, (2, 2)),
        ((1, 36, 80, 90), 6, (2, 1)),  # bins of many pixels
        ((2, 1, 200, 190), 3, (9, 4)),  # most of the map is far from any RoI
        ((1, 35, 6, 7), 150, (7, 7)),  # many RoIs on every pixel
        ((3, 16, 5, 5), 300, (1, 1)),
        ((12, 2, 5, 5), 14, (2, 2)),
        ((2, 4, 5, 5), 0, (3, 3)),
        ((2, 0, 5, 5), 2, (3, 3)),
    ],
)
def test_shapes(backend, name, layout, shape, count, size):
    features = LAYOUTS[layout](torch.randn(shape).round(decimals=1))  # so that maxima tie
    compare(backend, name, features, regions_for(name, rois(count, shape[0], *shape[2:])), size)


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
    features = LAYOUTS[layout](torch.randn(2, channels, *sides).round(decimals=seed % 3))
    regions = rois(8, 2, *sides)
    regions[:, 1:] = spoil(regions[:, 1:], 0.1, (NAN, INF, 0, -1, 2.5, 300, -300, *sides))
    regions[0], regions[1, 0] = regions[0].round(), -1
    compare(backend, "roi_align", features, regions, size, 1.0, ratio, aligned)
    compare(backend, "roi_pool", features, regions, size)


@every_op
def test_gradcheck(backend, name):
    features = backend.move(torch.randn(2, 2, 4, 5, dtype=torch.float64)).requires_grad_()
    regions = backend.move(regions_for(name, rois(3, 2, 4, 5)))
    assert torch.autograd.gradcheck(lambda x: getattr(rcnn_ops, name)(x, regions, 2), features)


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_lists_and_modules(backend, name):
    features, regions = torch.randn(3, 2, 8, 8), rois(6, 1, 8, 8)
    regions[4:, 0] = 2
    per_image = [regions[:4, 1:], regions[:0, 1:], regions[4:, 1:]]
    module = rcnn_ops.RoIPool(3, 0.5) if name == "roi_pool" else rcnn_ops.RoIAlign(3, 0.5, -1)
    expected = getattr(reference, name)(features, regions, (3, 3), 0.5)
    assert_close(backend(module, features, per_image), expected)


def test_half_precision_lists_keep_their_batch_index(backend):
    features = torch.arange(300.0).view(-1, 1, 1, 1)
    per_image = [torch.tensor([[0, 0, 1, 1]]).bfloat16()] * 300
    assert_same(backend(rcnn_ops.roi_pool, features, per_image, 1), features)


@every_op
@pytest.mark.parametrize("index", [1, 1e6, -2, -0.5])
def test_an_index_outside_the_batch_is_an_error(backend, name, index):
    backend.skip_on_gpu("a device-side assertion ends the process's CUDA context")
    region = regions_for(name, torch.tensor([[index, 0, 0, 4.0, 4]]))
    with pytest.raises(RuntimeError, match="batch index"):
        getattr(rcnn_ops, name)(torch.ones(1, 1, 8, 8), region, 2)


@every_op
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_padding_and_non_finite_rois(backend, name, layout):
    features = LAYOUTS[layout](torch.ones(1, 4, 8, 8))
    regions = torch.tensor([[-1, NAN, 1, 5, 5], [0, 1, NAN, 5, 5], [NAN, 1, 1, 5, 5]])
    pooled, gradient = compare(backend, name, features, regions_for(name, regions), (2, 2))
    assert not pooled[0].any()
    assert pooled[1:].isnan().all()
    assert not gradient.any()


@every_op
@pytest.mark.parametrize("far", [1e5, 1e12, 1e30, 3e38])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_huge_roi_is_cheap(backend, name, far, layout):
    regions = torch.tensor([[0, 0, 0, far, far], [0, -far, -far, far, far], [0, -far, 0, 4, far]])
    pooled, gradient = backend(
        lambda x, r: with_gradients(lambda x: getattr(rcnn_ops, name)(x, r, 2), x),
        LAYOUTS[layout](torch.ones(1, 4, 8, 8)),
        regions_for(name, regions.double()).clamp(max=3e38).float(),
    )
    assert gradient.isfinite().all()
    assert pooled.min() == 0
    assert pooled.max() == 1 if name == "roi_pool" else pooled.max() < 1e-6


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sums_are_wider_than_the_features(backend, dtype):
    ones, region = torch.ones(1, 1, 64, 64, dtype=dtype), torch.tensor([[0.0, 0, 0, 60, 60]])
    assert backend(rcnn_ops.roi_align, ones, region, 1).item() == 1
    pixel = torch.ones(1, 1, 1, 1, dtype=dtype, requires_grad=True)
    backend(rcnn_ops.roi_pool, pixel, torch.zeros(4096, 5), 1).sum().backward()
    assert pixel.grad.item() == 4096


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("channels", [1, 64])
def test_every_half_precision_value_converts_exactly(backend, dtype, channels):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    values = values[values.isfinite()].view(-1, 64)[:: 64 // channels]
    pairs = torch.stack([values, values.roll(1, 1)], -1).view(1, channels, -1, 2)
    height = pairs.shape[2]
    middle = torch.tensor([[0, 0, -0.5, 1, height - 0.5]])  # halfway between the two columns
    pooled = backend(rcnn_ops.roi_align, pairs, middle, (height, 1), 1.0, 1)
    assert_same(pooled, (pairs.float() / 2).sum(-1, keepdim=True).to(dtype))


def test_an_infinite_feature_reaches_only_its_own_bins(backend):
    features = torch.ones(1, 16, 8, 8)
    features[..., 0, 0] = INF
    regions = torch.tensor([[0.0, 0, 0, 7, 7], [0, -40, -40, -20, -20]])
    pooled = backend(rcnn_ops.roi_align, features, regions, 2, 1.0, 2)
    assert pooled[:, 0].tolist() == [[[INF, 1], [1, 1]], [[0, 0], [0, 0]]]


def test_an_infinite_gradient_reaches_only_its_own_pixels(backend):
    def gradient(features, upstream):
        pooled = rcnn_ops.roi_align(
            features.requires_grad_(), [features.new_tensor([[0, 0, 4, 4]])], 2, 1.0, 1
        )
        return torch.autograd.grad(pooled, features, upstream)[0]

    upstream, expected = torch.tensor([[INF, 2], [3, 4]]), torch.zeros(1, 5, 6, 6)
    expected[..., 1:4:2, 1:4:2] = upstream  # the samples fall on whole pixels
    assert_same(backend(gradient, torch.ones(1, 5, 6, 6), upstream.expand(1, 5, 2, 2)), expected)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_many_samples_far_apart(backend, layout):
    features, region = (
        LAYOUTS[layout](torch.randn(1, 4, 70, 60)),
        torch.tensor([[0.0, 1, -9, 58, 66]]),
    )
    compare(backend, "roi_align", features, region, (1, 2), 1.0, 11)


def test_nan_never_wins_the_maximum(backend):
    features = spoil(torch.randn(1, 17, 6, 6), 0.3, (NAN, INF, -INF))
    compare(backend, "roi_pool", features, rois(9, 1, 6, 6), (3, 3))


@every_op
@pytest.mark.large
def test_offsets_past_32_bits(backend, name):
    # Pages that are never written take no memory.
    features = torch.empty(2049, 1, 1024, 1024, dtype=torch.float16, device=backend.device)
    features[-1] = 7
    region = backend.move(regions_for(name, torch.tensor([[2048.0, 990, 990, 1010, 1010]])))
    assert getattr(rcnn_ops, name)(features, region, 1).item() == 7
