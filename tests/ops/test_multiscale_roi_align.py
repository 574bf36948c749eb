import pytest
import torch

import rcnn_ops
from rcnn_ops import reference
from support import FLOATS, NAN, assert_close, channels_last, rois, with_gradients

SCALES = [1 / 4, 1 / 8, 1 / 16, 1 / 32]


def pyramid(images, channels, height, width):
    return [torch.randn(images, channels, int(height * s), int(width * s)) for s in SCALES]


def test_levels_follow_box_size(backend):
    features = [torch.full_like(level, i) for i, level in enumerate(pyramid(1, 1, 1024, 1024))]
    sides = torch.tensor([0, 111.9, 112, 223.9, 224, 447.9, 448, 1000])
    squares = torch.stack([sides * 0, sides * 0, sides, sides], 1)
    pooled = backend(rcnn_ops.multiscale_roi_align, features, [squares], 1, SCALES)
    assert pooled.flatten().tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (0, True)])
def test_matches_reference(backend, dtype, layout, ratio, aligned):
    features = [layout(level.to(dtype)) for level in pyramid(2, 20, 64, 96)]
    regions = rois(40, 2, 64, 96)
    regions[0, 0], regions[1, 2] = -1, NAN

    def run(module, features, regions):
        options = (3, 4), SCALES, ratio, aligned, 32.0
        return with_gradients(
            lambda *x: module.multiscale_roi_align(x, regions, *options), *features
        )

    actual = backend(run, rcnn_ops, features, regions)
    assert_close(actual, run(reference, features, regions))
    assert all(gradient.any() for gradient in actual[1:])
    assert actual[0].is_contiguous() == (layout is torch.clone)


def test_gradcheck(backend):
    features = [
        backend.move(level.double()).requires_grad_() for level in pyramid(1, 1, 32, 32)[1:]
    ]
    regions = backend.move(rois(6, 1, 32, 32))
    assert torch.autograd.gradcheck(
        lambda *x: rcnn_ops.multiscale_roi_align(x, regions, 2, SCALES[1:], canonical_scale=8),
        features,
    )


def test_the_module_infers_scales_on_every_call(backend):
    module = rcnn_ops.MultiScaleRoIAlign(list("0123"), 3, 2, canonical_scale=16)
    for image, padded in [
        ((12, 128), (32, 128)),
        ((40, 33), (64, 64)),
        ((90, 250), (96, 256)),
        ((96, 64), (96, 64)),
    ]:
        features, regions = pyramid(1, 2, *padded), rois(20, 1, *image)
        named = dict(zip(["0", "1", "2", "3", "pool"], [*features, features[0]], strict=True))
        expected = reference.multiscale_roi_align(
            features, regions, (3, 3), SCALES, canonical_scale=16
        )
        assert_close(backend(module, named, [regions[:, 1:]], [image]), expected)


@pytest.mark.parametrize(
    ("cells", "pixels", "scale"), [(6, 224, 1 / 32), (13, 800, 1 / 64), (50, 25, 2)]
)
def test_the_module_takes_the_nearest_power_of_two(cells, pixels, scale):
    features, regions = torch.randn(1, 1, cells, cells), rois(5, 1, pixels, pixels)
    module = rcnn_ops.MultiScaleRoIAlign(["0"], 2, 2)
    pooled = module({"0": features}, [regions[:, 1:]], [(pixels, pixels)])
    assert_close(pooled, reference.roi_align(features, regions, (2, 2), scale, 2))
