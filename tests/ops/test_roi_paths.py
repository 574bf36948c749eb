"""The smallest inputs that reach each of the paths which the RoI kernels choose by size."""

import pytest
import torch

import rcnn_ops
from rcnn_ops import reference
from roi_support import LAYOUTS, compare, regions_for, rotated
from support import FLOATS, assert_close, channels_last, rois, with_gradients

every_op = pytest.mark.parametrize("name", ["roi_align", "roi_pool", "roi_align_rotated"])
every_dtype = pytest.mark.parametrize("dtype", FLOATS)
both_layouts = pytest.mark.parametrize("layout", ["contiguous", "channels_last"])


def maps(*shape, dtype=torch.float32, layout="contiguous"):
    return LAYOUTS[layout](torch.randn(shape).to(dtype))


def compare_pyramid(backend, features, regions, size, ratio=2):
    """Levels are a factor of 2 apart, and boxes from 8 px on go to the second."""

    def run(module, features, regions):
        options = size, [1, 0.5], ratio, False, 8.0, 1
        return with_gradients(
            lambda *x: module.multiscale_roi_align(x, regions, *options), *features
        )

    actual = backend(run, rcnn_ops, features, regions)
    assert_close(actual, run(reference, features, regions))
    assert all(gradient.any() for gradient in actual[1:])


@every_op
@every_dtype
def test_maps_and_gradients_that_are_transposed_first(backend, name, dtype):
    regions = regions_for(name, rois(80, 2, 8, 9))
    compare(backend, name, maps(2, 34, 8, 9, dtype=dtype), regions, (7, 7))


@every_dtype
def test_a_pyramid_that_is_transposed_first(backend, dtype):
    features = [maps(2, 34, 12, 14, dtype=dtype), maps(2, 34, 6, 7, dtype=dtype)]
    compare_pyramid(backend, features, rois(60, 2, 12, 14), (3, 4))


@every_op
@every_dtype
def test_channels_last_throughout_and_in_several_slabs(backend, name, dtype):
    def run(module, features, regions, upstream):
        pooled = getattr(module, name)(features.requires_grad_(), regions, (7, 7))
        return pooled.detach(), *torch.autograd.grad(pooled, features, upstream)

    count = 41 if name == "roi_pool" else 5  # from which RoIPool transposes the gradient
    features = maps(2, 264, 5, 9, dtype=dtype, layout="channels_last")
    regions = regions_for(name, rois(count, 2, 5, 9))
    regions[5:-1, 0] = -1
    arguments = features, regions, channels_last(torch.randn(count, 264, 7, 7).to(dtype))
    assert_close(backend(run, rcnn_ops, *arguments), run(reference, *arguments), looser=2)


@both_layouts
def test_a_gradient_that_is_not_laid_out_as_roi_pools_argmax(backend, layout):
    def run(module, features, regions, upstream):
        pooled = module.roi_pool(features.requires_grad_(), regions, (3, 2))
        return torch.autograd.grad(pooled, features, upstream)

    other = "channels_last" if layout == "contiguous" else "contiguous"
    arguments = (
        maps(2, 19, 5, 9, layout=layout),
        rois(30, 2, 5, 9),
        maps(30, 19, 3, 2, layout=other),
    )
    assert_close(backend(run, rcnn_ops, *arguments), run(reference, *arguments))


def mostly_padding(count, images, height, width):
    """The reference is quick to skip padding. Real RoIs remain at the start, and from 960 on."""
    regions = rois(count, images, height, width)
    regions[30:960, 0] = -1
    return regions


@pytest.mark.parametrize("images", [1, 2])
def test_more_rois_than_a_block_takes_in_a_round(backend, images):
    regions = mostly_padding(1100, images, 12, 14)
    compare_pyramid(backend, [maps(images, 2, 12, 14), maps(images, 2, 6, 7)], regions, (1, 1))
    compare(backend, "roi_align_rotated", maps(images, 2, 12, 14), rotated(regions), (1, 1))


@every_op
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rois_that_come_grouped_by_image(backend, name, dtype):
    regions = mostly_padding(1030, 9, 6, 7)
    regions[:30, 0], regions[960:, 0] = torch.arange(30) // 10, torch.arange(70) // 15 + 4
    compare(backend, name, maps(9, 2, 6, 7, dtype=dtype), regions_for(name, regions), (1, 1))


def test_more_rois_than_a_block_of_roi_pool_takes_in_a_round(backend):
    regions = rois(200, 1, 6, 6)
    regions[20:180, 0] = -1
    compare(backend, "roi_pool", maps(1, 390, 6, 6), regions, (1, 1))


@every_op
@every_dtype
@both_layouts
def test_many_rois_on_a_small_map_are_summed_in_parts(backend, name, dtype, layout):
    features = maps(1, 4, 5, 9, dtype=dtype, layout=layout)
    compare(backend, name, features, regions_for(name, rois(33, 1, 5, 9)), (13, 12))


@every_dtype
@both_layouts
def test_few_rois_on_a_large_pyramid(backend, dtype, layout):
    features = [maps(2, 2, 130 // s, 300 // s, dtype=dtype, layout=layout) for s in (1, 2)]
    regions = rois(10, 1, 30, 30)
    regions[-1] = torch.tensor([1, 290, 120, 297, 126.5])
    compare_pyramid(backend, features, regions, (3, 3))


@every_dtype
def test_few_rotated_rois_on_a_large_map(backend, dtype):
    regions = rotated(rois(10, 1, 20, 20))
    regions[-1] = torch.tensor([1, 290, 120, 30, 8, 40])
    compare(backend, "roi_align_rotated", maps(2, 2, 130, 300, dtype=dtype), regions, (3, 3))


@every_op
@pytest.mark.parametrize("channels", [5, 36, 64])
def test_a_large_output_whose_rois_are_shared_out_among_threads(name, channels):
    features, regions = maps(1, channels, 20, 24), regions_for(name, rois(50, 1, 20, 24))
    once, before = getattr(rcnn_ops, name)(features, regions, 7), torch.get_num_threads()
    torch.set_num_threads(9)
    try:
        repeated = getattr(rcnn_ops, name)(features, regions.repeat(60, 1), 7)
    finally:
        torch.set_num_threads(before)
    assert_close(once, getattr(reference, name)(features, regions, (7, 7)), looser=4)
    assert torch.equal(repeated, once.repeat(60, 1, 1, 1))


@pytest.mark.parametrize("threads", [1, 9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_roi_pools_channels_last_gradient_is_that_of_contiguous_maps(threads, dtype):
    def gradient(features, upstream):
        pooled = rcnn_ops.roi_pool(features.requires_grad_(), regions, 7)
        return torch.autograd.grad(pooled, features, upstream)[0]

    regions = rois(50, 2, 20, 24)
    tensors = maps(2, 67, 20, 24, dtype=dtype), maps(50, 67, 7, 7, dtype=dtype)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        actual = gradient(*map(channels_last, tensors))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(actual, gradient(*tensors))
