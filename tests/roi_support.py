"""What the tests of the RoI ops share."""

import torch

import rcnn_ops
from rcnn_ops import reference
from support import assert_close, assert_same, channels_last, misaligned, strided, with_gradients

LAYOUTS = {
    "contiguous": lambda x: x,
    "channels_last": channels_last,
    "misaligned": lambda x: misaligned(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
    "strided": strided,
    "cropped": lambda x: torch.nn.functional.pad(x, (1, 2, 1, 0))[..., 1:, 1:-2],
    "transposed": lambda x: x.mT.contiguous().mT,
    "expanded": lambda x: x[:1, :1].expand(x.shape),
}


def rotated(regions, degrees=None):
    """The same RoIs as `cxcywhr`, each turned about its centre: by default, at random."""
    index, low, high = regions.split([1, 2, 2], 1)
    angles = (
        torch.rand_like(index) * 720 - 360 if degrees is None else torch.full_like(index, degrees)
    )
    return torch.cat([index, (low + high) / 2, high - low, angles], 1)


def regions_for(name, regions):
    """Upright RoIs as the op of that name takes them."""
    return rotated(regions) if name == "roi_align_rotated" else regions


def compare(backend, name, features, regions, *options):
    """Checks the op's result and gradient against the reference's, and returns them."""

    def run(module, features, regions):
        return with_gradients(lambda x: getattr(module, name)(x, regions, *options), features)

    actual, expected = backend(run, rcnn_ops, features, regions), run(reference, features, regions)
    if name == "roi_pool":
        assert_same(actual[0], expected[0])
    # A rotated sample's place carries the rounding of a sine, times its distance from the centre.
    wide = features.dtype in (torch.float32, torch.float64)
    assert_close(actual, expected, looser=4 if name == "roi_align_rotated" and wide else 1)
    return actual
