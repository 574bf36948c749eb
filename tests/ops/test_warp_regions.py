import pytest
import torch

import rcnn_ops
from support import assert_close

IMAGE = torch.arange(3 * 20 * 30.0).view(3, 20, 30)


def test_context_is_measured_in_the_result(backend):
    crops = backend(
        rcnn_ops.warp_regions, IMAGE, torch.tensor([[10, 5, 18, 13], [4, 2, 20, 10]]), 12, 2
    )
    assert_close(crops[0], IMAGE[:, 3:15, 8:20])
    assert_close(crops[1], IMAGE[:, 0:12, 0:24].unflatten(2, (12, 2)).mean(3))


def test_the_isotropic_warps_keep_the_shape(backend):
    box = torch.tensor([[10, 7, 18, 11]])
    expected = IMAGE[:, 4:14, 9:19].clone()
    assert_close(
        backend(rcnn_ops.warp_regions, IMAGE, box, 10, 1, "isotropic_context")[0], expected
    )
    expected[:, :2] = expected[:, -2:] = torch.tensor([7.0, 8, 9]).view(3, 1, 1)
    assert_close(
        backend(rcnn_ops.warp_regions, IMAGE, box, 10, 1, "isotropic_fill", [7, 8, 9])[0], expected
    )


def test_outside_the_image_is_its_mean(backend):
    image = (IMAGE // 8).byte()
    crop = backend(rcnn_ops.warp_regions, image, torch.tensor([[0, 0, 4, 4]]), 12, 4)[0]
    assert_close(crop[:, 4:, 4:], image[:, :8, :8].float())
    assert_close(crop[:, 0, 0], image.float().mean((1, 2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "square"}, "mode is 'square'"),
        ({"size": 32}, "context is 16"),
        ({"fill": [1, 2]}, "fill has 2"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        rcnn_ops.warp_regions(IMAGE, torch.ones(1, 4), **options)
